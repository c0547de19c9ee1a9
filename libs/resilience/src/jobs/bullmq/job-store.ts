import type { RedisConnection } from '../../redis/redis-connection.js';
import type { RedisScript } from '../../redis/redis-script.js';
import type { ScriptArgument } from '../../redis/script-call.js';
import type { Ending } from './ending.js';
import { ADD } from './lua/add.js';
import { LOOK_UP } from './lua/look-up.js';
import type { QueueReply } from './lua/queue-script.js';
import { REPORT } from './lua/report.js';
import { UPKEEP } from './lua/upkeep.js';
import { WITHDRAW } from './lua/withdraw.js';
import { channelOf, type QueueAddress } from './queue-address.js';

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

export interface JobTraits {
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

export type Retirement = 'dropped' | 'expired' | 'cancelled';
export type Withdrawal = [id: string, reason: 'expired' | 'cancelled'];
export type News = [event: 'started' | 'answered' | Ending[0], id: string, text: string];
export type Sighting =
  Ending | [state: 'running' | 'waiting' | 'stranded' | 'missing', runs: string];

/** A job is worth a longer wait than a rate decision. */
const LEAST_TIMEOUT_MS = 1000;

/** One queue's scripts. Each rejects as `RedisConnection.run` does, and refreshes the figures. */
export class JobStore {
  readonly figures = { depth: 0, deferred: 0, running: 0, oldestAgeMs: 0 };
  meanRunMs = 0;
  workers = 0;
  private readonly limitsJson: string;

  /** `onRetired` hears of the waiting jobs that this instance's scripts ended. */
  constructor(
    readonly redis: RedisConnection,
    readonly address: QueueAddress,
    readonly limits: StoreLimits,
    private readonly onRetired: (reason: Retirement, count: number) => void,
  ) {
    this.limitsJson = JSON.stringify(limits);
  }

  get reachable(): boolean {
    return !this.redis.isDownAt(this.address.base);
  }

  /** Redis's time. It errs early. */
  now(): number {
    return this.redis.deadline(0, this.address.base);
  }

  subscribe(topic: string, listener: (message: string) => void): void {
    this.redis.subscribe(channelOf(this.address, topic), listener);
  }

  /** Resolves with one character a job: `1` if it was admitted. */
  add(jobs: readonly NewJob[]): Promise<string> {
    const args: ScriptArgument[] = [jobs.length];
    let runTraits: string | undefined;
    let lengthAt = 0;
    for (const { id, payload, traits } of jobs) {
      if (traits !== runTraits) lengthAt = args.push((runTraits = traits), 0) - 1;
      args[lengthAt] = (args.push(id, payload) - lengthAt - 1) / 2;
    }
    return this.run(ADD, args);
  }

  lookUp(ids: readonly string[]): Promise<Sighting[]> {
    return this.run(LOOK_UP, ids);
  }

  async withdraw(withdrawals: readonly Withdrawal[]): Promise<void> {
    await this.run(WITHDRAW, withdrawals.flat());
  }

  /** Resolves with the started jobs that are already cancelled. */
  report(news: readonly News[], meanRunMs: number): Promise<string[]> {
    return this.run(REPORT, [meanRunMs, ...news.flat()]);
  }

  async upkeep(...presence: [] | [workerId: string, presentMs: number]): Promise<void> {
    [this.figures.oldestAgeMs, this.workers] = await this.run<[number, number]>(UPKEEP, presence);
  }

  private async run<Details>(
    script: RedisScript,
    args: readonly ScriptArgument[],
  ): Promise<Details> {
    const timeoutMs = Math.max(this.redis.timeoutMs, LEAST_TIMEOUT_MS);
    const keys = [this.address.base];
    const reply = await this.redis.run(script, keys, [this.limitsJson, ...args], timeoutMs);
    const [depth, deferred, running, meanRunMs, dropped, expired, cancelled, details] =
      reply as QueueReply<Details>;
    Object.assign(this.figures, { depth, deferred, running });
    this.meanRunMs = Number(meanRunMs);
    this.onRetired('dropped', dropped);
    this.onRetired('expired', expired);
    this.onRetired('cancelled', cancelled);
    return details;
  }
}
