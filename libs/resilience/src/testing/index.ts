export { ManualClock } from './manual-clock.js';
export { FaultInjector } from './fault-injector.js';
export { ResilienceTestingModule } from './resilience-testing.module.js';
export type { DelayOptions, FailureOptions, ResilienceTestingOptions } from './testing.options.js';
