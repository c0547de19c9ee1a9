export type { RedisTarget } from './redis-target.js';
