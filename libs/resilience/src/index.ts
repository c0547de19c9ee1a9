export {
  ResilienceModule,
  type ResilienceAsyncOptions,
  type ResilienceOptionsFactory,
} from './resilience.module.js';
export { enableGracefulShutdown } from './binding/graceful-shutdown.js';
export type { ResilienceOptions } from './binding/resilience.options.js';
export type { RateLimitHeaderOptions, ServerLimitOptions } from './http/http.options.js';
export { OperationalRoute } from './http/operational-route.js';
export type { RedisTarget } from './redis/redis-target.js';

export { RateLimitGuard } from './http/rate-limit.guard.js';
export { RateLimit, SkipRateLimit } from './rate-limit/rate-limit.decorator.js';
export type {
  RateLimitAlgorithm,
  RateLimitDecision,
  RateLimitFunction,
  RateLimitKey,
  RateLimitOptions,
} from './rate-limit/rate-limit.options.js';
export {
  RateLimiter,
  type ConsumeOptions,
  type RateLimiterKey,
} from './rate-limit/rate-limiter.js';

export { CallSignal, CircuitBreaker } from './circuit-breaker/circuit-breaker.decorator.js';
export type {
  CircuitBreakerOptions,
  SlowCallOptions,
} from './circuit-breaker/circuit-breaker.options.js';
export type { CircuitHandle } from './circuit-breaker/circuit-handle.js';
export { CircuitRegistry } from './circuit-breaker/circuit-registry.js';
export { isDependencyFailure } from './common/failure-classification.js';
export { Retry } from './retry/retry.decorator.js';
export type { BackoffOptions, RetryBudgetOptions, RetryOptions } from './retry/retry.options.js';

export { Backpressure, Priority } from './backpressure/backpressure.decorator.js';
export type {
  BackpressureOptions,
  BackpressureUseOptions,
  KeepOptions,
} from './backpressure/backpressure.options.js';
export type { AcceptedJob, JobError, JobState, JobView } from './backpressure/job.js';
export type { OverloadOptions } from './backpressure/overload/overload.options.js';
export { QueueRegistry, type QueueHandle } from './backpressure/queue-registry.js';

export { ResilienceConfigError } from './common/config-error.js';
export { JobTooLargeError } from './common/job-too-large.error.js';
export {
  CallTimeoutError,
  CircuitOpenError,
  OverloadedError,
  RateLimitedError,
  ResilienceError,
  StoreUnavailableError,
  type RefusalBody,
  type RefusalCode,
} from './common/errors.js';
export {
  ResilienceEvents,
  type CircuitEvent,
  type CircuitState,
  type RefusalEvent,
  type ResilienceEvent,
  type StoreEvent,
} from './common/events.js';
export type { Duration } from './common/option-schemas.js';
export type { CircuitStats, QueueStats } from './common/policy-stats.js';
export type { PriorityLevel } from './common/priority.js';
