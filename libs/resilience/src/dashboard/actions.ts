import * as v from 'valibot';
import { readClient, readTimedNote, withUnit } from '../control/control.arguments.js';
import type { BannedClient } from '../control/control.options.js';
import { Fleet } from '../control/fleet.js';
import { findPolicy } from '../control/policy-changes.js';
import { ResilienceConfigError } from '../core/config-error.js';
import { CONTROL_ACTIONS } from '../core/events.js';
import { oneOf, parseOptions, show } from '../core/option-schemas.js';
import { backpressure } from '../jobs/backpressure.kind.js';
import type { Runtime } from '../nest/runtime.js';
import { isDurationOption } from '../telemetry/format.js';
import { describeControl } from '../telemetry/log-entries.js';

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

  /** Gives a sentence that says what was done. */
  async run(body: unknown, by: string): Promise<string> {
    const { control } = this.runtime;
    const fields = parseOptions(actionSchema, body, PLACE);
    const { action, target, kind, jobId, instance, for: duration, reason, ...rest } = fields;
    const author = { by, reason };
    const timed = { ...author, for: duration };
    const { forMs } = readTimedNote(timed, PLACE);
    const client = rest as BannedClient;
    const done = (details = {}) => describeControl({ action, target, ...details });
    switch (action) {
      case 'override': {
        requireUnits(rest);
        const changes = { [kind]: { [target]: rest } };
        await control.override(changes, timed);
        return done({ changes, durationMs: forMs });
      }
      case 'revert': {
        const override = (await control.overrides()).find(({ id }) => id === target);
        await control.revert(target, author);
        return done({ changes: override?.changes });
      }
      case 'ban':
        await control.ban(client, timed);
        return done({ target: nameOf(client), durationMs: forMs });
      case 'unban':
        if (await control.unban(client, author)) return done({ target: nameOf(client) });
        throw new ResilienceConfigError(PLACE, `${nameOf(client)} is not banned`);
      case 'retry-job':
        return done({ target: await this.retryJob({ queue: target, jobId, instance }, author) });
      default:
        await control[action === 'force-open' ? 'forceOpen' : action](target, author);
        return done();
    }
  }

  /** A job in memory can be run again only by the instance that has it. Gives the job's name. */
  private async retryJob(job: JobAddress, author: { by: string }): Promise<string> {
    const isRetried = job.instance
      ? (await this.fleet.ask<boolean>(RETRY_TOPIC, job)).answers.some(({ value }) => value)
      : await this.retryOwnJob(job);
    if (!isRetried) {
      const cause = `queue ${show(job.queue)} has no failed job ${show(job.jobId)}`;
      throw new ResilienceConfigError(PLACE, cause);
    }
    const name = `${job.jobId} of ${job.queue}`;
    await this.runtime.control.note('retry-job', name, author);
    return name;
  }

  private async retryOwnJob({ queue, jobId }: JobAddress): Promise<boolean> {
    const own = findPolicy(this.runtime.catalogs.of(backpressure), queue);
    return (await own?.retry(jobId)) ?? false;
  }
}

function requireUnits(options: object): void {
  const durations = Object.keys(options).filter(isDurationOption);
  const schema = v.object(Object.fromEntries(durations.map((name) => [name, withUnit])));
  parseOptions(schema, options, PLACE);
}

/** As the ban has it, so that an operator sees the range that an IPv6 address stands for. */
function nameOf(client: BannedClient): string {
  const { user, target } = readClient(client, PLACE);
  return user === undefined ? target : `user ${user}`;
}
