export type JobState = 'waiting' | 'running' | 'completed' | 'failed' | 'dropped' | 'expired';

/** Why a job did not complete. It is plain data, without a stack trace. */
export interface JobError {
  name: string;
  message: string;
  /** The error's own code, such as `'timeout'` or `'dropped'` for one of ours. */
  code?: string;
  /** The status of an `HttpException`. */
  status?: number;
}

/** What can be looked up about an accepted job. */
export interface JobView {
  state: JobState;
  /** What the method returned, once `completed`. */
  result?: unknown;
  /** Set when `failed`, `dropped` or `expired`. */
  error?: JobError;
}

/** The answer to a call that was accepted as a job. */
export interface AcceptedJob {
  jobId: string;
}
