import * as v from 'valibot';
import { Fleet } from '../control/fleet.js';
import { findPolicy } from '../control/policy-changes.js';
import { ResilienceConfigError } from '../core/config-error.js';
import { CONTROL_ACTIONS } from '../core/events.js';
import { oneOf, parseOptions, show } from '../core/option-schemas.js';
import { backpressure } from '../jobs/backpressure.kind.js';
import type { Runtime } from '../nest/runtime.js';

const RETRY_TOPIC = 'dashboard:retry-job:v1';
const PLACE = 'The action';

const text = v.string('must be text');

/** Any other field is an option to override, or the client of a ban. */
const actionSchema = v.looseObject(
  {
    action: oneOf(CONTROL_ACTIONS),
    /** A policy's name, or an override's id. */
    target: v.optional(text, ''),
    /** For an override, such as `rateLimits`. */
    kind: v.optional(text, ''),
    jobId: v.optional(text, ''),
    /** The id of the instance that can reach the job. Default: this one. */
    instance: v.optional(text, ''),
    for: v.optional(text),
    reason: v.optional(text),
  },
  'needs a JSON object with an action',
);

interface JobAddress {
  readonly queue: string;
  readonly jobId: string;
  readonly instance: string;
}

/** Carries out what the page posts. `ResilienceControl` checks, spreads and logs each change. */
export class Actions {
  private readonly fleet: Fleet;

  constructor(private readonly runtime: Runtime) {
    this.fleet = runtime.environment.service(Fleet);
    this.fleet.answer(RETRY_TOPIC, (question) => {
      const job = question as JobAddress;
      return job.instance === this.fleet.self.id && this.retryOwnJob(job);
    });
  }

  run(body: unknown, by: string): Promise<unknown> {
    const { control } = this.runtime;
    const fields = parseOptions(actionSchema, body, PLACE);
    const { action, target, kind, jobId, instance, for: duration, reason, ...rest } = fields;
    const author = { by, reason };
    const client = rest as Parameters<typeof control.ban>[0];
    switch (action) {
      case 'override':
        return control.override({ [kind]: { [target]: rest } }, { ...author, for: duration });
      case 'revert':
        return control.revert(target, author);
      case 'ban':
        return control.ban(client, { ...author, for: duration });
      case 'unban':
        return control.unban(client, author);
      case 'force-open':
        return control.forceOpen(target, author);
      case 'retry-job':
        return this.retryJob({ queue: target, jobId, instance }, author);
      default:
        return control[action](target, author);
    }
  }

  /** A job in memory can be run again only by the instance that has it. */
  private async retryJob(job: JobAddress, author: { by: string }): Promise<void> {
    const isRetried = job.instance
      ? (await this.fleet.ask<boolean>(RETRY_TOPIC, job)).answers.some(({ value }) => value)
      : await this.retryOwnJob(job);
    if (!isRetried) {
      const cause = `queue ${show(job.queue)} has no failed job ${show(job.jobId)}`;
      throw new ResilienceConfigError(PLACE, cause);
    }
    await this.runtime.control.note('retry-job', `${job.jobId} of ${job.queue}`, author);
  }

  private async retryOwnJob({ queue, jobId }: JobAddress): Promise<boolean> {
    const own = findPolicy(this.runtime.catalogs.of(backpressure), queue);
    return (await own?.retry(jobId)) ?? false;
  }
}
