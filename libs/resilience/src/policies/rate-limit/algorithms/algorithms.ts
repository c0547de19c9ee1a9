import type { RateLimitSettings } from '../rate-limit.settings.js';
import type { Algorithm, LuaAlgorithm } from './algorithm.js';
import { LeakyBucket, TokenBucket } from './buckets.js';
import { LEAKY_BUCKET_LUA, TOKEN_BUCKET_LUA } from './buckets.lua.js';
import { CalendarWindow, FixedWindow } from './fixed-window.js';
import { CALENDAR_WINDOW_LUA, FIXED_WINDOW_LUA } from './fixed-window.lua.js';
import { sliceOf, SlidingLog } from './sliding-log.js';
import { slidingLua } from './sliding-log.lua.js';

interface AlgorithmEntry {
  /** Names it in Redis keys and in the script. */
  readonly tag: string;
  readonly inMemory: (windowMs: number) => Algorithm;
  readonly lua: LuaAlgorithm;
}

export const ALGORITHMS: Record<RateLimitSettings['algorithm'], AlgorithmEntry> = {
  'sliding-window': {
    tag: 'sw',
    inMemory: (ms) => new SlidingLog(ms, sliceOf(ms)),
    lua: slidingLua('slice'),
  },
  'sliding-log': { tag: 'sl', inMemory: (ms) => new SlidingLog(ms), lua: slidingLua('1') },
  'fixed-window': { tag: 'fw', inMemory: (ms) => new FixedWindow(ms), lua: FIXED_WINDOW_LUA },
  'token-bucket': { tag: 'tb', inMemory: (ms) => new TokenBucket(ms), lua: TOKEN_BUCKET_LUA },
  'leaky-bucket': { tag: 'lb', inMemory: (ms) => new LeakyBucket(ms), lua: LEAKY_BUCKET_LUA },
};

export const CALENDAR = { tag: 'cw', lua: CALENDAR_WINDOW_LUA };

export function algorithmOf({ algorithm, windowMs, calendar }: RateLimitSettings): Algorithm {
  return calendar
    ? new CalendarWindow(windowMs, calendar)
    : ALGORITHMS[algorithm].inMemory(windowMs);
}
