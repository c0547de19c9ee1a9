export type { AcceptedJob, FailedJob, JobError, JobState, JobView } from './job.js';
export { QueueRegistry, type QueueHandle } from './queue-registry.js';
export { JobTooLargeError } from './bullmq/job-too-large.error.js';
