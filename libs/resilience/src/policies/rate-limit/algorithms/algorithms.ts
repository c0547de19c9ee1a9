import type { RateLimitAlgorithm } from '../rate-limit.options.js';
import type { Algorithm } from './algorithm.js';
import { LeakyBucket, TokenBucket } from './buckets.js';
import { LEAKY_BUCKET_LUA, TOKEN_BUCKET_LUA } from './buckets.lua.js';
import { FixedWindow } from './fixed-window.js';
import { FIXED_WINDOW_LUA } from './fixed-window.lua.js';
import { sliceOf, SlidingLog } from './sliding-log.js';
import { SLIDING_LOG_LUA } from './sliding-log.lua.js';

interface AlgorithmEntry {
  /** Names it in Redis keys and in the script. */
  readonly tag: string;
  readonly inMemory: (windowMs: number) => Algorithm;
}

export const ALGORITHMS: Record<RateLimitAlgorithm, AlgorithmEntry> = {
  'sliding-window': { tag: 'sw', inMemory: (ms) => new SlidingLog(ms, sliceOf(ms)) },
  'sliding-log': { tag: 'sl', inMemory: (ms) => new SlidingLog(ms) },
  'fixed-window': { tag: 'fw', inMemory: (ms) => new FixedWindow(ms) },
  'token-bucket': { tag: 'tb', inMemory: (ms) => new TokenBucket(ms) },
  'leaky-bucket': { tag: 'lb', inMemory: (ms) => new LeakyBucket(ms) },
};

/** Defines `newAlgorithm(tag)`. Redis builds a script's functions on each call, so only on demand. */
export const ALGORITHMS_LUA = `
local function tokenBucket() ${TOKEN_BUCKET_LUA} end

local function newAlgorithm(tag)
  if tag == 'sw' or tag == 'sl' then ${SLIDING_LOG_LUA} end
  if tag == 'fw' then ${FIXED_WINDOW_LUA} end
  if tag == 'lb' then ${LEAKY_BUCKET_LUA} end
  return tokenBucket()
end`;
