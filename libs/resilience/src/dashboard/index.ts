export { ResilienceDashboardModule, type DashboardOptions } from './resilience-dashboard.module.js';
