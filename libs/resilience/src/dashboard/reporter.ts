import { isDeepStrictEqual } from 'node:util';
import * as v from 'valibot';
import type { StatusMonitor } from '../nest/operations/status-monitor.js';
import { backpressure } from '../jobs/backpressure.kind.js';
import type { Runtime } from '../nest/runtime.js';
import { rateLimit } from '../policies/rate-limit/rate-limit.kind.js';
import { windowText } from '../policies/rate-limit/rate-limit.settings.js';
import { errorText } from '../telemetry/error-text.js';
import type { Change } from '../telemetry/log-entries.js';
import type { Status } from '../telemetry/status.js';
import { ChartHistory, type Charts } from './charts.js';
import { count, describeOptions } from './format.js';

const KEPT_CHANGES = 20;
const FAILED_JOBS_OF_A_QUEUE = 10;
const MAIN_OPTIONS = [
  ...['algorithm', 'limit', 'windowMs', 'concurrency', 'maxDepth', 'maxWaitMs', 'timeout'],
  ...['errorThresholdPercentage', 'consecutiveFailures', 'resetTimeout', 'attempts', 'backoff'],
];

export interface FailedJob {
  readonly queue: string;
  readonly jobId: string;
  readonly failedAt: number;
  readonly error: string;
}

/** What one instance tells the instance that serves the page. */
export interface Report {
  readonly status: Status;
  /** Each policy's settings as text, by subject. */
  readonly settings: Readonly<Record<string, string>>;
  /** For each rate limit, such as `5/1m`, and what its most refused clients can be. */
  readonly quotas: Readonly<Record<string, { text: string; clients: readonly string[] }>>;
  readonly charts: Charts;
  readonly changes: readonly { readonly at: number; readonly change: Change }[];
  /** Those of the queues that the asking instance cannot read for itself. */
  readonly failedJobs: readonly FailedJob[];
}

export class Reporter {
  private readonly history = new ChartHistory();
  private readonly changes: Report['changes'][number][] = [];

  constructor(
    private readonly runtime: Runtime,
    private readonly monitor: StatusMonitor,
  ) {
    monitor.samples.subscribe((status) => {
      this.history.record(status);
    });
    runtime.environment.events.listen({
      next: (change) => {
        if (change.type !== 'circuit' && change.type !== 'store') return;
        if (this.changes.push({ at: Date.now(), change }) > KEPT_CHANGES) this.changes.shift();
      },
    });
  }

  /** The names of the queues whose jobs are in Redis. */
  get durableQueues(): string[] {
    return this.runtime.catalogs
      .of(backpressure)
      .all()
      .filter(({ settings }) => settings.durable)
      .map(({ identity }) => identity.name);
  }

  async report(askersQueues: readonly string[]): Promise<Report> {
    const { catalogs } = this.runtime;
    const settings = catalogs.all.flatMap((catalog) => {
      const { key, schema } = catalog.kind;
      const defaults = v.safeParse(schema, key === rateLimit.key ? { limit: 1, window: 1 } : {});
      return catalog.all().map(({ identity, settings }) => {
        const shown = notableOptions(settings as object, defaults.success ? defaults.output : {});
        return [`${key}/${identity.name}`, describeOptions(shown)] as const;
      });
    });
    const quotas = catalogs
      .of(rateLimit)
      .all()
      .map(({ identity, settings }) => {
        const limit = typeof settings.limit === 'number' ? count(settings.limit) : 'varies';
        const clients = settings.label
          ? []
          : settings.key === 'user'
            ? ['address', 'user']
            : ['address'];
        return [identity.name, { text: `${limit}/${windowText(settings)}`, clients }] as const;
      });
    return {
      status: this.monitor.status(),
      settings: Object.fromEntries(settings),
      quotas: Object.fromEntries(quotas),
      charts: this.history.charts(),
      changes: [...this.changes],
      failedJobs: await this.failedJobs((queue) => !askersQueues.includes(queue)).catch(() => []),
    };
  }

  async failedJobs(isWanted: (queue: string) => boolean): Promise<FailedJob[]> {
    const queues = this.runtime.catalogs
      .of(backpressure)
      .all()
      .filter(({ identity }) => isWanted(identity.name));
    const lists = queues.map(async (queue) =>
      (await queue.failed(FAILED_JOBS_OF_A_QUEUE)).map(({ jobId, failedAt, error }) => ({
        queue: queue.identity.name,
        jobId,
        failedAt,
        error: `${error.name}: ${errorText(error).message}`,
      })),
    );
    return (await Promise.all(lists)).flat();
  }
}

/** The main options, and then any other that is not at its default. */
function notableOptions(settings: object, defaults: unknown): object {
  const main = MAIN_OPTIONS.map((name) => [name, Reflect.get(settings, name) as unknown] as const);
  const changed = Object.entries(settings).filter(
    ([name, value]) => !isDeepStrictEqual(value, Reflect.get(defaults as object, name)),
  );
  // A stated `maxWait` is in the settings twice.
  return { ...Object.fromEntries([...main, ...changed]), jobMaxWaitMs: undefined };
}
