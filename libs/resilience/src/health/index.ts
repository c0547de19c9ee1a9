export type { ResilienceHealthDetails } from './health-details.js';
export { ResilienceHealthIndicator } from './resilience-health.indicator.js';
export { ResilienceHealthModule } from './resilience-health.module.js';
