import type { RateLimitAlgorithm } from '../rate-limit.options.js';
import type { Algorithm } from './algorithm.js';
import type { LuaAlgorithm } from './algorithm.lua.js';
import { FixedWindow } from './fixed-window.js';
import { FIXED_WINDOW_LUA } from './fixed-window.lua.js';
import { LeakyBucket } from './leaky-bucket.js';
import { LEAKY_BUCKET_LUA } from './leaky-bucket.lua.js';
import { SlidingLog } from './sliding-log.js';
import { SLIDING_LOG_LUA } from './sliding-log.lua.js';
import { slidingWindow } from './sliding-window.js';
import { SLIDING_WINDOW_LUA } from './sliding-window.lua.js';
import { TokenBucket } from './token-bucket.js';
import { TOKEN_BUCKET_LUA } from './token-bucket.lua.js';

interface AlgorithmEntry {
  /** Names it in Redis keys and in the script. */
  readonly tag: string;
  readonly inMemory: (windowMs: number) => Algorithm;
  readonly lua: LuaAlgorithm;
}

export const ALGORITHMS: Record<RateLimitAlgorithm, AlgorithmEntry> = {
  'sliding-window': { tag: 'sw', inMemory: slidingWindow, lua: SLIDING_WINDOW_LUA },
  'sliding-log': { tag: 'sl', inMemory: (ms) => new SlidingLog(ms), lua: SLIDING_LOG_LUA },
  'fixed-window': { tag: 'fw', inMemory: (ms) => new FixedWindow(ms), lua: FIXED_WINDOW_LUA },
  'token-bucket': { tag: 'tb', inMemory: (ms) => new TokenBucket(ms), lua: TOKEN_BUCKET_LUA },
  'leaky-bucket': { tag: 'lb', inMemory: (ms) => new LeakyBucket(ms), lua: LEAKY_BUCKET_LUA },
};
