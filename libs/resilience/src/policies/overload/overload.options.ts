import type { Duration, Numeric } from '../../core/option-schemas.js';

/**
 * When the event loop counts as saturated. Both its delay and its utilisation must show it.
 *
 * @example
 * ResilienceModule.forRoot({ overload: { maxEventLoopDelay: '100ms' } });
 */
export interface OverloadOptions {
  /** The event-loop delay that shedding holds the process to. Default: `'50ms'`. */
  maxEventLoopDelay?: Duration;
  /** The percentage of time the event loop must be busy for a delay to count. Default: 90. */
  maxUtilizationPercentage?: Numeric;
  /** How long saturation must last before anything is shed. Default: `'500ms'`. */
  after?: Duration;
}
