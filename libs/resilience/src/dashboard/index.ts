export type { DashboardOptions } from './dashboard.options.js';
export { ResilienceDashboardModule } from './resilience-dashboard.module.js';
