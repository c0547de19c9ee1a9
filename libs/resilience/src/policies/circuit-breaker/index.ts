export { FailedResultError } from '../../core/failures/failed-result.js';
export type { CircuitBreakerOptions, SlowCallOptions } from './circuit-breaker.options.js';
export type { CircuitStats } from './circuit-counters.js';
export { CircuitRegistry, type CircuitHandle } from './circuit-registry.js';
