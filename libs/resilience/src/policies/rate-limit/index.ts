export type {
  BillingAnchor,
  CalendarWindow,
  ProviderQuota,
  RateLimitAlgorithm,
  RateLimitDecision,
  RateLimitFunction,
  RateLimitKey,
  RateLimitOptions,
} from './rate-limit.options.js';
export { reportCost } from './rules/report-cost.js';
export {
  RateLimiter,
  type ConsumeOptions,
  type RateLimiterKey,
  type Reservation,
} from './rate-limiter.js';
