import { drainTimeMs } from '../../policies/backpressure/drain-rate.js';
import type { RedisConnection } from '../../redis/redis-connection.js';
import type { ScriptArgument } from '../../redis/script-call.js';
import type { JobKeys } from '../queue.js';
import type { QueueScripts } from './lua/scripts.js';

/** The settings that the scripts read. */
export interface StoreLimits {
  readonly concurrency: number;
  readonly maxDepth: number;
  readonly maxDeferred: number;
  readonly dropOldest: boolean;
  readonly attempts: number;
  readonly keepMs: number;
  readonly keepCount: number;
}

export interface JobTraits extends Partial<JobKeys> {
  readonly name: string;
  /** From 1 for `'critical'` to 4 for `'low'`. */
  readonly rank: number;
  readonly tenant?: string;
  readonly maxWaitMs?: number;
  /** The topic on which a caller awaits the result. */
  readonly replyTo?: string;
}

export interface NewJob {
  readonly id: string;
  readonly payload: string;
  /** `JobTraits` as JSON. */
  readonly traits: string;
}

export const FULL = 0;
export const NOT_FAILED = 2;
/** 1 for a job that was added. Text is the id of an earlier job with the same idempotency key. */
export type Admission = typeof FULL | 1 | typeof NOT_FAILED | string;

/** A finished job's state, with BullMQ's `returnvalue` or `failedReason`. */
export type JobResult = [state: 'completed' | 'failed', text: string];
/** A job that was ended while it waited, and whether a caller was told. */
export type RetiredJob = [id: string, reason: 'dropped' | 'expired' | 'cancelled', heard: 0 | 1];
/** Only `cancelled` reaches a job that has started. `left` is for one whose caller is closing. */
export type Withdrawal = [id: string, reason: 'expired' | 'cancelled' | 'left'];
/** The text is an early answer, or `told` when the worker has told a caller in its own process. */
export type WorkerEvent = [
  event: 'started' | 'answered' | 'returned' | JobResult[0],
  id: string,
  text: string,
];
/** A job is `stranded` when no worker could take it. `starts` is empty until it has started. */
export type JobStatus =
  | [...JobResult, owner?: string]
  | [state: 'running' | 'waiting' | 'stranded' | 'missing', starts: string, owner?: string];

type Reply<Details> = [
  depth: number,
  deferred: number,
  running: number,
  meanRunMs: string,
  retired: RetiredJob[],
  details: Details,
];

/** A job is worth a longer wait than a rate decision. */
const LEAST_TIMEOUT_MS = 1000;

/** One queue's scripts. Each rejects as `RedisConnection.run` does, and refreshes the figures. */
export class JobStore {
  readonly figures = {
    depth: 0,
    deferred: 0,
    running: 0,
    oldestAgeMs: 0,
    stalledMs: 0,
    meanRunMs: 0,
  };
  workers = 0;
  /** When an empty queue next needs upkeep, by the connection's clock. */
  upkeepDueAt = 0;
  private limitsJson: string;
  private readonly names: Record<'single' | 'cluster', { name: string; base: string }>;

  /** `onRetired` hears of the waiting jobs that this instance's scripts ended. */
  constructor(
    readonly redis: RedisConnection,
    private readonly load: () => Promise<{ scripts: QueueScripts }>,
    queueName: string,
    public limits: StoreLimits,
    private readonly onRetired: (job: RetiredJob) => void,
  ) {
    this.limitsJson = JSON.stringify(limits);
    // BullMQ refuses a colon. No policy's name has a percent sign, so two cannot collide.
    const escaped = queueName.replaceAll(':', '%3A');
    const named = (name: string) => ({ name, base: `${redis.prefix}:${name}:` });
    this.names = { single: named(escaped), cluster: named(`{${escaped}}`) };
  }

  /** The queue's name in BullMQ, and the start of its keys. Final once Redis has answered. */
  get address(): { name: string; base: string } {
    return this.redis.isCluster ? this.names.cluster : this.names.single;
  }

  get reachable(): boolean {
    return !this.redis.isDownAt(this.address.base);
  }

  get isEmpty(): boolean {
    const { depth, deferred, running } = this.figures;
    return depth + deferred + running === 0;
  }

  get timeoutMs(): number {
    return Math.max(this.redis.timeoutMs, LEAST_TIMEOUT_MS);
  }

  setLimits(limits: StoreLimits): void {
    this.limitsJson = JSON.stringify((this.limits = limits));
  }

  /** How long the backlog needs. */
  get retryAfterMs(): number {
    const { depth, deferred, meanRunMs } = this.figures;
    return drainTimeMs(depth + deferred, this.limits.concurrency, meanRunMs);
  }

  /** Redis's time. It errs early. */
  now(): number {
    return this.redis.deadline(0, this.address.base);
  }

  /** Listens on the channel that scripts call `OWN .. topic`. */
  subscribe(topic: string, listener: (message: string) => void, catchUp?: () => void): void {
    const listen = () =>
      this.redis.subscribe(`${this.address.base}bw1:${topic}`, listener, catchUp);
    this.redis.identified().then(listen, ignoreFailure);
  }

  /** With `replicated`, it resolves only when the master's replicas have the jobs too. */
  add(jobs: readonly NewJob[], replicated: boolean): Promise<Admission[]> {
    const args: ScriptArgument[] = [];
    let runTraits: string | undefined;
    let lengthAt = 0;
    for (const { id, payload, traits } of jobs) {
      if (traits !== runTraits) lengthAt = args.push((runTraits = traits), 0) - 1;
      args[lengthAt] = (args.push(id, payload) - lengthAt - 1) / 2;
    }
    return this.run('add', args, replicated ? 'runReplicated' : 'run');
  }

  lookUp(ids: readonly string[]): Promise<JobStatus[]> {
    return this.run('lookUp', ids);
  }

  listFailed(limit: number): Promise<[id: string, reason: string, failedAt: number][]> {
    return this.run('listFailed', [limit]);
  }

  readFailed(id: string): Promise<[payload: string, traits: string] | 0> {
    return this.run('readFailed', [id]);
  }

  withdraw(withdrawals: readonly Withdrawal[]): Promise<string[]> {
    return this.run('withdraw', withdrawals.flat());
  }

  report(
    events: readonly WorkerEvent[],
    meanRunMs: number,
  ): Promise<[cancelled: string[], unheard: string[]]> {
    return this.run('report', [meanRunMs, ...events.flat()]);
  }

  async upkeep(...presence: [] | [workerId: string, takesJobs: 0 | 1]): Promise<void> {
    const { figures } = this;
    const details = await this.run<[number, number, number, number]>('upkeep', presence);
    [figures.oldestAgeMs, figures.stalledMs, this.workers] = details;
    this.upkeepDueAt = this.redis.clock.now() + details[3];
  }

  private async run<Details>(
    script: keyof QueueScripts,
    args: readonly ScriptArgument[],
    way: 'run' | 'runReplicated' = 'run',
  ): Promise<Details> {
    const { redis, figures } = this;
    const { scripts } = await this.load();
    if (!redis.isIdentified) await redis.start();
    const all = [this.limitsJson, ...args];
    const reply = await redis[way](scripts[script], [this.address.base], all, this.timeoutMs);
    const [depth, deferred, running, meanRunMs, retired, details] = reply as Reply<Details>;
    Object.assign(figures, { depth, deferred, running, meanRunMs: Number(meanRunMs) });
    for (const job of retired) this.onRetired(job);
    return details;
  }
}

/** For a script in the background: the connection reports its failure, and upkeep makes up for it. */
export function ignoreFailure(): undefined {
  return undefined;
}
