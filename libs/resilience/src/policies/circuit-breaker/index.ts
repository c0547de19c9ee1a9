export type { CircuitBreakerOptions, SlowCallOptions } from './circuit-breaker.options.js';
export type { CircuitHandle } from './circuit-handle.js';
export { CircuitRegistry } from './circuit-registry.js';
export type { CircuitStats } from './circuit-counters.js';
