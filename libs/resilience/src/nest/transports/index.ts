export type { RateLimitHeaderOptions, ServerLimitOptions } from './http/http.options.js';
export { OperationalRoute } from './http/operational-route.js';
export { RateLimitGuard } from './rate-limit.guard.js';
