export {
  ResilienceModule,
  type ResilienceAsyncOptions,
  type ResilienceOptionsFactory,
} from './nest/resilience.module.js';
export { enableGracefulShutdown } from './nest/lifecycle/graceful-shutdown.js';
export type { ResilienceOptions } from './nest/resilience.options.js';
export { RateLimit, SkipRateLimit } from './nest/decorators/rate-limit.decorator.js';
export { CallSignal, CircuitBreaker } from './nest/decorators/circuit-breaker.decorator.js';
export { Deadline } from './nest/decorators/deadline.decorator.js';
export { Retry } from './nest/decorators/retry.decorator.js';
export type { DecoratorFor } from './nest/decorators/callback-types.js';
export type { PolicyDecorator } from './nest/decorators/declarations.js';
export { Backpressure, Priority } from './nest/decorators/backpressure.decorator.js';
export type { OverloadOptions } from './policies/overload/overload.options.js';
export { ResilienceConfigError } from './core/config-error.js';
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
  type ControlEvent,
  type FailureEvent,
  type UnrecordedEvent,
  type JobEvent,
  type RetryEvent,
  type RefusalEvent,
  type ResilienceEvent,
  type StoreEvent,
} from './core/events.js';
export type { Duration, Flag, Numeric } from './core/option-schemas.js';
export type { PriorityLevel } from './core/priority.js';
export { currentSignal, detached } from './core/calls/context.js';
export { contextHeaders, remainingTime } from './core/calls/propagation.js';
export type { JobContext } from './core/environment.js';
export { Policies, type Protected, type WrapOptions } from './nest/policies.js';
export * from './policies/rate-limit/index.js';
export * from './policies/circuit-breaker/index.js';
export * from './policies/retry/index.js';
export * from './policies/backpressure/index.js';
export * from './nest/transports/index.js';
export * from './core/failures/index.js';
export type { RedisTarget } from './redis/redis-target.js';
export * from './jobs/index.js';
export * from './control/index.js';
export * from './upstreams/index.js';
