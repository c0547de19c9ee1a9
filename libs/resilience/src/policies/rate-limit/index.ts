export type {
  RateLimitAlgorithm,
  RateLimitDecision,
  RateLimitFunction,
  RateLimitKey,
  RateLimitOptions,
} from './rate-limit.options.js';
export { RateLimiter, type ConsumeOptions, type RateLimiterKey } from './rate-limiter.js';
