export {
  ResilienceHealthIndicator,
  type ResilienceHealthDetails,
} from './resilience-health.indicator.js';
export { ResilienceHealthModule } from './resilience-health.module.js';
