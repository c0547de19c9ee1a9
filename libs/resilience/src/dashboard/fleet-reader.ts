import { Fleet } from '../control/fleet.js';
import type { ResilienceControl } from '../control/resilience-control.js';
import type { StatusMonitor } from '../nest/operations/status-monitor.js';
import type { Runtime } from '../nest/runtime.js';
import type { RefusedClient } from '../policies/rate-limit/most-refused.js';
import { problemsOf, type Problem } from '../telemetry/problems.js';
import { Reporter, type FailedJob, type Report, type ReportRequest } from './reporter.js';

/** An instance of another release answers only if its reports have this shape. */
const REPORT_TOPIC = 'dashboard:report:v2';
/** However many people watch, the fleet is asked no more often than this. */
const REUSE_MS = 800;
const POLICIES_WITH_CLIENTS = 5;
const FAILED_JOBS_OF_A_QUEUE = { atFirst: 10, onRequest: 200 };

export interface InstanceReport extends Report {
  readonly id: string;
  readonly name: string;
  readonly startedAt: number;
  readonly problems: readonly Problem[];
}

type Listed<Method extends 'overrides' | 'bans' | 'history'> = Awaited<
  ReturnType<ResilienceControl[Method]>
>;

/** The fleet at one moment. A list is `undefined` when Redis did not give it. */
export interface FleetReading {
  readonly at: number;
  readonly instances: readonly InstanceReport[];
  readonly silent: readonly { id: string; name: string; lastSeenAt: number; hasReplied: boolean }[];
  /** Set when there is a fleet, and it cannot be asked. */
  readonly isCutOff: boolean;
  readonly clients: readonly (RefusedClient & { policy: string })[];
  readonly overrides: Listed<'overrides'> | undefined;
  readonly bans: Listed<'bans'> | undefined;
  readonly history: Listed<'history'> | undefined;
  readonly durableFailedJobs: readonly FailedJob[] | undefined;
  /** One more than this is read, to tell whether a queue has more. */
  readonly failedJobsOfAQueue: number;
}

/** Asks every instance for its report, only while somebody watches. */
export class FleetReader {
  private readonly fleet: Fleet;
  private readonly reporter: Reporter;
  /** By whether it is for a page that shows all rows. */
  private readonly last = new Map<boolean, { reading: Promise<FleetReading>; expiresAt: number }>();

  constructor(
    private readonly runtime: Runtime,
    monitor: StatusMonitor,
    private readonly showsClients: boolean,
  ) {
    this.reporter = new Reporter(runtime, monitor);
    this.fleet = runtime.environment.service(Fleet);
    this.fleet.answer(REPORT_TOPIC, (request) => this.reporter.report(request as ReportRequest));
  }

  enrol(): void {
    this.fleet.enrol();
  }

  read(showsAll: boolean): Promise<FleetReading> {
    const earlier = this.last.get(showsAll);
    if (earlier && performance.now() < earlier.expiresAt) return earlier.reading;
    const reading = this.collect(FAILED_JOBS_OF_A_QUEUE[showsAll ? 'onRequest' : 'atFirst']);
    const last = { reading, expiresAt: Infinity };
    this.last.set(showsAll, last);
    // Without Redis a reading costs others nothing, so each request gets its own.
    const reuseMs = this.runtime.settings.redis ? REUSE_MS : 0;
    return reading.finally(() => (last.expiresAt = performance.now() + reuseMs));
  }

  forget(): void {
    this.last.clear();
  }

  private async collect(failedJobsOfAQueue: number): Promise<FleetReading> {
    const { control, settings } = this.runtime;
    const askersQueues = this.reporter.durableQueues;
    const jobsOfAQueue = failedJobsOfAQueue + 1;
    const [{ answers, silent, isFleetWide }, overrides, bans, history, durableFailedJobs] =
      await Promise.all([
        this.fleet.ask<Report>(REPORT_TOPIC, { askersQueues, jobsOfAQueue }),
        control.overrides().catch(unavailable),
        control.bans().catch(unavailable),
        control.history().catch(unavailable),
        this.reporter
          .failedJobs((queue) => askersQueues.includes(queue), jobsOfAQueue)
          .catch(unavailable),
      ]);
    const instances = answers
      .map(({ instance, value }) => ({
        ...value,
        ...identify(instance),
        problems: problemsOf(value.status),
      }))
      .sort((a, b) => a.name.localeCompare(b.name) || a.id.localeCompare(b.id));
    return {
      at: Date.now(),
      instances,
      silent: silent.map(({ instance, ...rest }) => ({ ...identify(instance), ...rest })),
      isCutOff: !isFleetWide && !!settings.redis,
      clients: this.showsClients ? await this.mostRefused(instances) : [],
      ...{ overrides, bans, history, durableFailedJobs, failedJobsOfAQueue },
    };
  }

  /** Each policy costs the fleet a question, so only those that refuse most are asked about. */
  private async mostRefused(
    instances: readonly InstanceReport[],
  ): Promise<FleetReading['clients']> {
    const refusing = instances
      .flatMap(({ status }) => status.rateLimits)
      .filter(({ totals }) => totals.refused)
      .sort((a, b) => (b.rates.refused ?? 0) - (a.rates.refused ?? 0));
    const policies = [...new Set(refusing.map(({ name }) => name))].slice(0, POLICIES_WITH_CLIENTS);
    const lists = policies.map(async (policy) => {
      const clients = await this.runtime.control.topRefused(policy).catch(unavailable);
      return (clients ?? []).map((client) => ({ policy, ...client }));
    });
    return (await Promise.all(lists)).flat().sort((a, b) => b.count - a.count);
  }
}

function identify({ id, host, pid, startedAt }: Fleet['self']) {
  return { id, name: `${host}:${pid}`, startedAt };
}

/** The page says that the list is missing, and the log has the outage. */
function unavailable(): undefined {
  return undefined;
}
