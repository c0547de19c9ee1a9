export { currentJob, type CurrentJob } from './job-run.js';
export { JobTooLargeError } from './bullmq/job-too-large.error.js';
export type { AcceptedJob, FailedJob, JobError, JobState, JobView } from './job.js';
export { QueueRegistry, type AskedBy, type QueueHandle } from './queue-registry.js';
