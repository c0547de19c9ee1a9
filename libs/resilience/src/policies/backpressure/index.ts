export type {
  BackpressureOptions,
  BackpressureUseOptions,
  KeepOptions,
} from './backpressure.options.js';
export type { AcceptedJob, JobError, JobState, JobView } from './job.js';
export { QueueRegistry, type QueueHandle } from './queue-registry.js';
export type { QueueStats } from './queue.js';
