export { QueueRegistry } from '../../jobs/queue-registry.js';
