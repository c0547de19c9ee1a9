import { randomUUID } from 'node:crypto';
import { hostname } from 'node:os';
import type { Timer } from '../core/clock.js';
import type { Environment, LifecycleHooks } from '../core/environment.js';
import type { RedisConnection } from '../redis/redis-connection.js';
import { RedisScript } from '../redis/redis-script.js';
import { RedisStores } from '../redis/redis-stores.js';
import { controlChannel, controlKey } from './change-store.js';

export interface Instance {
  readonly id: string;
  readonly host: string;
  readonly pid: number;
  readonly startedAt: number;
}

export interface Answer<Value> {
  readonly instance: Instance;
  readonly value: Value;
}

export interface FleetAnswers<Value> {
  /** From the instances that have an answer on the topic, this one first. */
  readonly answers: Answer<Value>[];
  /** Enrolled instances that gave no answer. One that replied had none on the topic. */
  readonly silent: { instance: Instance; lastSeenAt: number; hasReplied: boolean }[];
  /** False when only this instance could be asked. */
  readonly isFleetWide: boolean;
}

interface Question {
  readonly id: number;
  readonly from: string;
  readonly topic: string;
  readonly question: unknown;
}

interface Reply extends Answer<unknown> {
  readonly id: number;
}

interface Gathering {
  readonly replies: Map<string, Answer<unknown>>;
  /** This instance heard its own question, so the others' silence is theirs. */
  isHeard: boolean;
  onReply?: () => void;
}

const WAIT_MS = 750;
const RENEW_EVERY_MS = 180_000;
const FORGET_AFTER_MS = 600_000;
const LEAST_TIMEOUT_MS = 1000;

const ENROL = new RedisScript(`
redis.call('ZADD', KEYS[1], now, ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - ${FORGET_AFTER_MS})
redis.call('PEXPIRE', KEYS[1], ${FORGET_AFTER_MS})`);

const LEAVE = new RedisScript(`redis.call('ZREM', KEYS[1], ARGV[1])`);

const ASK = new RedisScript(`
local enrolled = redis.call('ZRANGEBYSCORE', KEYS[1], now - ${FORGET_AFTER_MS}, '+inf', 'WITHSCORES')
return { redis.call('PUBLISH', ARGV[1], ARGV[2]), enrolled }`);

/** Gives 0 if the instance should be enrolled and is not. */
const REPLY = new RedisScript(`
redis.call('PUBLISH', ARGV[1], ARGV[2])
if ARGV[3] == '' then return 1 end
if not redis.call('ZSCORE', KEYS[1], ARGV[3]) then return 0 end
redis.call('ZADD', KEYS[1], now, ARGV[3])
return 1`);

/** Asks every instance a question. Answers pass through Redis, and are never stored there. */
export class Fleet implements LifecycleHooks {
  readonly self: Instance = {
    id: randomUUID(),
    host: hostname(),
    pid: process.pid,
    startedAt: Date.now(),
  };
  private readonly redis: RedisConnection | undefined;
  private readonly topics = new Map<string, (question: unknown) => unknown>();
  private readonly gatherings = new Map<number, Gathering>();
  private lastId = 0;
  private isEnrolled = false;
  private isStarted = false;
  private renewal: Timer | undefined;

  constructor(private readonly environment: Environment) {
    this.redis = environment.service(RedisStores).redis;
  }

  /** Questions and answers must be plain data. An answer of `undefined` is left out. */
  answer(topic: string, respond: (question: unknown) => unknown): void {
    this.topics.set(topic, respond);
  }

  /** Lists this instance in Redis, so that its silence is noticed. */
  enrol(): void {
    this.isEnrolled = true;
    void this.renew();
  }

  async ask<Value>(
    topic: string,
    question?: unknown,
    waitMs = WAIT_MS,
  ): Promise<FleetAnswers<Value>> {
    const asked = { id: ++this.lastId, from: this.self.id, topic, question };
    const gathering: Gathering = { replies: new Map(), isHeard: false };
    gathering.replies.set(this.self.id, { instance: this.self, value: await this.respond(asked) });
    this.gatherings.set(asked.id, gathering);
    // The connection reports a failure itself.
    const silent = await this.gather(asked, gathering, waitMs).catch(() => []);
    this.gatherings.delete(asked.id);
    const answers = [...gathering.replies.values()].filter(({ value }) => value !== undefined);
    const isFleetWide = gathering.isHeard;
    return { answers: answers as Answer<Value>[], silent: isFleetWide ? silent : [], isFleetWide };
  }

  async start(): Promise<void> {
    const { redis } = this;
    if (!redis) return;
    await redis.start();
    this.isStarted = true;
    redis.subscribe(
      controlChannel(redis, 'questions'),
      (message) => void this.hear(redis, JSON.parse(message) as Question),
      () => void this.renew(),
    );
    redis.subscribe(controlChannel(redis, `replies:${this.self.id}`), (message) => {
      const { id, ...reply } = JSON.parse(message) as Reply;
      const gathering = this.gatherings.get(id);
      gathering?.replies.set(reply.instance.id, reply);
      gathering?.onReply?.();
    });
  }

  async close(): Promise<void> {
    const { redis, isEnrolled, isStarted } = this;
    this.isStarted = false;
    this.renewal?.cancel();
    if (!redis || !isEnrolled || !isStarted) return;
    await this.run(redis, LEAVE, [JSON.stringify(this.self)]).catch(() => undefined);
  }

  private async gather(asked: Question, gathering: Gathering, waitMs: number) {
    const { redis } = this;
    if (!redis || !this.isStarted) return [];
    const args = [controlChannel(redis, 'questions'), JSON.stringify(asked)];
    const [listeners, list] = (await this.run(redis, ASK, args)) as [number, string[]];
    const enrolled = list.flatMap((text, index) =>
      index % 2
        ? []
        : { instance: JSON.parse(text) as Instance, lastSeenAt: Number(list[index + 1]) },
    );
    const { replies } = gathering;
    await new Promise<void>((resolve) => {
      const timer = redis.clock.setTimer(resolve, waitMs, true);
      gathering.onReply = () => {
        // A Cluster node counts only its own listeners.
        if (redis.isCluster || !gathering.isHeard || replies.size < listeners) return;
        timer.cancel();
        resolve();
      };
      gathering.onReply();
    });
    return enrolled
      .filter(({ instance }) => replies.get(instance.id)?.value === undefined)
      .map((one) => ({ ...one, hasReplied: replies.has(one.instance.id) }));
  }

  private async hear(redis: RedisConnection, asked: Question): Promise<void> {
    const { self } = this;
    try {
      if (asked.from === self.id) {
        const gathering = this.gatherings.get(asked.id);
        if (gathering) gathering.isHeard = true;
        gathering?.onReply?.();
        return;
      }
      const reply = JSON.stringify({
        id: asked.id,
        instance: self,
        value: await this.respond(asked),
      });
      const member = this.isEnrolled ? JSON.stringify(self) : '';
      const args = [controlChannel(redis, `replies:${asked.from}`), reply, member];
      if ((await this.run(redis, REPLY, args).catch(() => 1)) === 0) await this.renew();
    } catch (error) {
      this.environment.events.failed('control', error);
    }
  }

  private async respond({ topic, question }: Question): Promise<unknown> {
    try {
      return await this.topics.get(topic)?.(question);
    } catch (error) {
      this.environment.events.failed('control', error);
      return undefined;
    }
  }

  private async renew(): Promise<void> {
    const { redis } = this;
    if (!redis || !this.isEnrolled || !this.isStarted) return;
    this.renewal?.cancel();
    this.renewal = redis.clock.setTimer(() => void this.renew(), RENEW_EVERY_MS);
    await this.run(redis, ENROL, [JSON.stringify(this.self)]).catch(() => undefined);
  }

  private run(redis: RedisConnection, script: RedisScript, args: string[]): Promise<unknown> {
    const timeoutMs = Math.max(redis.timeoutMs, LEAST_TIMEOUT_MS);
    return redis.run(script, [controlKey(redis, 'instances')], args, timeoutMs);
  }
}
