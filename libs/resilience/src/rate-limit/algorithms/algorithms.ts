import type { RateLimitAlgorithm } from '../rate-limit.options.js';
import type { Algorithm } from './algorithm.js';
import { FixedWindow } from './fixed-window.js';
import { LeakyBucket } from './leaky-bucket.js';
import { SlidingLog } from './sliding-log.js';
import { SlidingWindow } from './sliding-window.js';
import { TokenBucket } from './token-bucket.js';

interface AlgorithmEntry {
  /** Names it in Redis keys and in the script. */
  readonly tag: string;
  readonly InMemory: new (windowMs: number) => Algorithm;
}

export const ALGORITHMS: Record<RateLimitAlgorithm, AlgorithmEntry> = {
  'sliding-window': { tag: 'sw', InMemory: SlidingWindow },
  'sliding-log': { tag: 'sl', InMemory: SlidingLog },
  'fixed-window': { tag: 'fw', InMemory: FixedWindow },
  'token-bucket': { tag: 'tb', InMemory: TokenBucket },
  'leaky-bucket': { tag: 'lb', InMemory: LeakyBucket },
};
