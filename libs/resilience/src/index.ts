export {
  ResilienceModule,
  type ResilienceAsyncOptions,
  type ResilienceOptionsFactory,
} from './nest/resilience.module.js';
export { enableGracefulShutdown } from './nest/lifecycle/graceful-shutdown.js';
export type { ResilienceOptions } from './nest/resilience.options.js';
export type {
  RateLimitHeaderOptions,
  ServerLimitOptions,
} from './nest/transports/http/http.options.js';
export { OperationalRoute } from './nest/transports/http/operational-route.js';
export type { RedisTarget } from './redis/redis-target.js';

export { RateLimitGuard } from './nest/transports/rate-limit.guard.js';
export { RateLimit, SkipRateLimit } from './nest/decorators/rate-limit.decorator.js';
export type {
  RateLimitAlgorithm,
  RateLimitDecision,
  RateLimitFunction,
  RateLimitKey,
  RateLimitOptions,
} from './policies/rate-limit/rate-limit.options.js';
export {
  RateLimiter,
  type ConsumeOptions,
  type RateLimiterKey,
} from './policies/rate-limit/rate-limiter.js';

export { CallSignal, CircuitBreaker } from './nest/decorators/circuit-breaker.decorator.js';
export type {
  CircuitBreakerOptions,
  SlowCallOptions,
} from './policies/circuit-breaker/circuit-breaker.options.js';
export type { CircuitHandle } from './policies/circuit-breaker/circuit-handle.js';
export { CircuitRegistry } from './policies/circuit-breaker/circuit-registry.js';
export { isDependencyFailure } from './core/failures/failure-classification.js';
export { Retry } from './nest/decorators/retry.decorator.js';
export type {
  BackoffOptions,
  RetryBudgetOptions,
  RetryOptions,
} from './policies/retry/retry.options.js';

export { Backpressure, Priority } from './nest/decorators/backpressure.decorator.js';
export type {
  BackpressureOptions,
  BackpressureUseOptions,
  KeepOptions,
} from './policies/backpressure/backpressure.options.js';
export type { AcceptedJob, JobError, JobState, JobView } from './policies/backpressure/job.js';
export type { OverloadOptions } from './policies/overload/overload.options.js';
export { QueueRegistry, type QueueHandle } from './policies/backpressure/queue-registry.js';

export { ResilienceConfigError } from './core/config-error.js';
export { JobTooLargeError } from './jobs/bullmq/job-too-large.error.js';
export {
  CallTimeoutError,
  CircuitOpenError,
  OverloadedError,
  RateLimitedError,
  ResilienceError,
  StoreUnavailableError,
  type RefusalBody,
  type RefusalCode,
} from './core/errors.js';
export {
  ResilienceEvents,
  type CircuitEvent,
  type CircuitState,
  type RefusalEvent,
  type ResilienceEvent,
  type StoreEvent,
} from './core/events.js';
export type { Duration } from './core/option-schemas.js';
export type { CircuitStats, QueueStats } from './core/policy-stats.js';
export type { PriorityLevel } from './core/priority.js';
