import type { StatusMonitor } from '../nest/operations/status-monitor.js';
import { backpressure } from '../jobs/backpressure.kind.js';
import type { Runtime } from '../nest/runtime.js';
import { rateLimit } from '../policies/rate-limit/rate-limit.kind.js';
import { windowText } from '../policies/rate-limit/rate-limit.settings.js';
import { errorText } from '../core/error-text.js';
import { count } from '../telemetry/format.js';
import type { Change } from '../telemetry/log-entries.js';
import type { Status } from '../telemetry/status.js';
import { ChartHistory, type Charts } from './charts.js';
import { optionsOfPolicies, type PolicyOptions } from './policy-options.js';

const KEPT_CHANGES = 20;

export interface FailedJob {
  readonly queue: string;
  readonly jobId: string;
  readonly failedAt: number;
  readonly error: string;
}

export interface ReportRequest {
  /** The durable queues whose failed jobs the asking instance reads for itself. */
  readonly askersQueues: readonly string[];
  readonly jobsOfAQueue: number;
}

/** What one instance tells the instance that serves the page. */
export interface Report {
  readonly status: Status;
  /** By subject. */
  readonly options: Readonly<Record<string, PolicyOptions>>;
  /** For each rate limit, such as `5/1m`. */
  readonly quotas: Readonly<Record<string, string>>;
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

  async report({ askersQueues, jobsOfAQueue }: ReportRequest): Promise<Report> {
    const { catalogs } = this.runtime;
    const isOwn = (queue: string) => !askersQueues.includes(queue);
    const quotas = catalogs
      .of(rateLimit)
      .all()
      .map(({ identity, settings }) => {
        const limit = typeof settings.limit === 'number' ? count(settings.limit) : 'varies';
        return [identity.name, `${limit}/${windowText(settings)}`] as const;
      });
    return {
      status: this.monitor.status(),
      options: optionsOfPolicies(catalogs),
      quotas: Object.fromEntries(quotas),
      charts: this.history.charts(),
      changes: [...this.changes],
      failedJobs: await this.failedJobs(isOwn, jobsOfAQueue).catch(() => []),
    };
  }

  async failedJobs(isWanted: (queue: string) => boolean, most: number): Promise<FailedJob[]> {
    const queues = this.runtime.catalogs
      .of(backpressure)
      .all()
      .filter(({ identity }) => isWanted(identity.name));
    const lists = queues.map(async (queue) =>
      (await queue.failed(most)).map(({ jobId, failedAt, error }) => ({
        queue: queue.identity.name,
        jobId,
        failedAt,
        error: `${error.name}: ${errorText(error).message}`,
      })),
    );
    return (await Promise.all(lists)).flat();
  }
}
