import type { Timer } from '../../core/clock.js';
import { ignore } from '../../core/promises.js';
import { drainTimeMs } from '../../policies/backpressure/drain-rate.js';
import type { QueueSettings } from '../../policies/backpressure/backpressure.settings.js';
import type { RedisConnection } from '../../redis/redis-connection.js';
import type { ScriptArgument } from '../../redis/script-call.js';
import type { JobKeys } from '../queue.js';
import type { QueueScripts } from './lua/scripts.js';

/** With `key`, the bounds on all keys together, unless one key's are higher. */
const MOST_RUNNING = 1000;
const MOST_WAITING = 100_000;

/** The settings that the scripts read. */
export function limitsOf(settings: QueueSettings) {
  const { maxDepth, maxDeferred, overflow, attempts, keep } = settings;
  // The options refuse 'adaptive' in a durable queue.
  const concurrency = settings.concurrency as number;
  const dropOldest = overflow === 'drop-oldest';
  const kept = { keepMs: keep.ageMs, keepCount: keep.count };
  const limits = { concurrency, maxDepth, maxDeferred, dropOldest, attempts, ...kept };
  if (!settings.key) return limits;
  return {
    ...limits,
    keyed: true,
    keyConcurrency: concurrency || undefined,
    keyMaxDepth: maxDepth,
    concurrency: Math.max(concurrency, MOST_RUNNING),
    maxDepth: Math.max(maxDepth, MOST_WAITING),
  };
}

export type StoreLimits = ReturnType<typeof limitsOf>;

export interface JobTraits extends Partial<JobKeys> {
  readonly name: string;
  /** From 1 for `'critical'` to 4 for `'low'`. */
  readonly rank: number;
  /** A digest of its `key` or of its `fairBy`. */
  readonly tenant?: string;
  /** What the `concurrency` function gave for its key. */
  readonly concurrency?: number;
  readonly delayMs?: number;
  readonly maxWaitMs?: number;
  /** An earlier add of this job got no reply, and may have stored it. */
  readonly isResend?: true;
  /** The topic on which a caller awaits the result. */
  readonly replyTo?: string;
}

export interface NewJob {
  readonly id: string;
  readonly payload: string;
  /** `JobTraits` as JSON, or `RETRY`. */
  readonly traits: string;
}

/** In place of traits, for a failed job that is to run again. */
export const RETRY = JSON.stringify({ isRetry: true });

export const FULL = 0;
export const NOT_FAILED = 2;
/** 1 for a job that was added. Text is the id of an earlier job with the same idempotency key. */
export type Admission = typeof FULL | 1 | typeof NOT_FAILED | string;

/** A finished job's state, with BullMQ's `returnvalue` or `failedReason`. */
export type JobResult = [state: 'completed' | 'failed', text: string];
/** A job that was ended while it waited, and whether a caller was told. */
export type RetiredJob = [id: string, reason: 'dropped' | 'expired' | 'cancelled', heard: 0 | 1];
/** Only `cancelled` reaches a job that has started. `left` is for one whose caller is going away. */
export type Withdrawal = [id: string, reason: 'expired' | 'cancelled' | 'left'];
/** The text is an early answer, or `told` when the worker has told a caller in its own process. */
export type WorkerEvent = [
  event: 'started' | 'answered' | 'returned' | JobResult[0],
  id: string,
  text: string,
];

export interface JobStatus {
  /** A job is `stranded` when no worker could take it. */
  readonly state: JobResult[0] | 'running' | 'waiting' | 'stranded' | 'missing';
  /** As in `JobResult`. */
  readonly text?: string;
  readonly cancelled?: true;
  readonly hasStarted?: true;
  readonly attempts?: number;
  readonly dueAt?: number;
  /** As JSON. */
  readonly progress?: string;
  readonly owner?: string;
}

type Counts = [
  depth: number,
  deferred: number,
  delayed: number,
  running: number,
  startable: number,
  keys: number,
];

type Reply<Details> = [
  counts: Counts,
  meanRunMs: string,
  /** Until the next job is due, or -1. */
  dueInMs: number,
  retired: RetiredJob[],
  details: Details,
];

export interface StoreListener {
  /** One of this instance's scripts has ended a waiting job. */
  retired(job: RetiredJob): void;
  /** A job's time has come, and upkeep would put it in line. */
  due(): void;
}

/** A job is worth a longer wait than a rate decision. */
const LEAST_TIMEOUT_MS = 1000;
/** Jobs that fall due this close together share one script. */
const ALARMS_APART_MS = 20;

/**
 * One queue's scripts. Each rejects as `RedisConnection.run` does, and refreshes the figures. One in
 * the background may ignore its failure: the connection reports it, and upkeep makes up for it.
 */
export class JobStore {
  readonly figures = {
    depth: 0,
    deferred: 0,
    delayed: 0,
    running: 0,
    oldestAgeMs: 0,
    stalledMs: 0,
    meanRunMs: 0,
  };
  workers = 0;
  /** Jobs that are ready, and for which a slot is free. */
  startable = 0;
  /** With `key`, how many keys have slots in use. */
  keys = 0;
  /** When an empty queue next needs upkeep, by the connection's clock. */
  upkeepDueAt = 0;
  private limitsJson: string;
  private alarm: { readonly at: number; readonly timer: Timer } | undefined;
  private readonly names: Record<'single' | 'cluster', { name: string; base: string }>;

  constructor(
    readonly redis: RedisConnection,
    private readonly load: () => Promise<{ scripts: QueueScripts }>,
    queueName: string,
    public limits: StoreLimits,
    private readonly listener: StoreListener,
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
    return this.figures.depth + this.figures.deferred + this.figures.running === 0;
  }

  /** One worker's slots. Otherwise the first would fill them all, and the others stay idle. */
  get share(): number {
    return Math.ceil(this.limits.concurrency / Math.max(this.workers, 1));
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
    this.redis.identified().then(listen, ignore);
  }

  /** With `replicated`, it resolves only when the master's replicas have the jobs too. */
  add(jobs: readonly NewJob[], replicated: boolean): Promise<Admission[]> {
    const args = jobs.flatMap(({ id, payload, traits }, index) => [
      id,
      payload,
      traits === jobs[index - 1]?.traits ? '' : traits,
    ]);
    return this.run('add', args, replicated ? 'runReplicated' : 'run');
  }

  async lookUp(ids: readonly string[]): Promise<JobStatus[]> {
    const statuses = await this.run<string[]>('lookUp', ids);
    return statuses.map((status) => JSON.parse(status) as JobStatus);
  }

  listFailed(limit: number): Promise<[id: string, reason: string, failedAt: number][]> {
    return this.run('listFailed', [limit]);
  }

  readFailed(id: string): Promise<string | 0> {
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

  /** Gives whether an active job has one of its key's slots now. */
  async claimKeySlot(id: string): Promise<boolean> {
    return (await this.run<0 | 1>('claim', [id])) === 1;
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
    const [counts, meanRunMs, dueInMs, retired, details] = reply as Reply<Details>;
    const [depth, deferred, delayed, running, startable, keys] = counts;
    Object.assign(figures, { depth, deferred, delayed, running, meanRunMs: Number(meanRunMs) });
    this.startable = startable;
    this.keys = keys;
    if (dueInMs >= 0) this.setAlarm(dueInMs);
    for (const job of retired) this.listener.retired(job);
    return details;
  }

  private setAlarm(dueInMs: number): void {
    const { clock } = this.redis;
    const delayMs = Math.max(dueInMs, ALARMS_APART_MS);
    const at = clock.now() + delayMs;
    if (this.alarm && this.alarm.at <= at) return;
    this.alarm?.timer.cancel();
    const ring = (): void => {
      this.alarm = undefined;
      this.listener.due();
    };
    this.alarm = { at, timer: clock.setTimer(ring, delayMs) };
  }
}
