import { atEndOfTurn, coalesced } from '../../../../core/coalesced.js';
import { IdleWaiters } from '../../../../core/idle-waiters.js';
import type { RedisConnection } from '../../../../redis/redis-connection.js';
import { LINE_SUFFIX } from './line.lua.js';
import { QUOTAS_SCRIPT } from './quotas.lua.js';
import type { Step } from './steps.js';

/** Gets the script's reply and where its own steps start in it; no reply if Redis failed. */
export type OnReply = (reply: number[] | undefined, at: number) => void;

/** A batch this full leaves at once, so Redis works on it while the next one fills. */
const STEPS_PER_CALL = 128;
/** An idle Redis gets its work sooner, or it and this process would only take turns. */
const STEPS_FOR_IDLE_REDIS = 48;
/** More would queue inside Redis, where the wait would count against their deadline. */
const MOST_STEPS_IN_FLIGHT = 3000;
const MOST_STEPS_WAITING = 300_000;

class Batch {
  readonly keys: string[] = [];
  readonly places: number[] = [];
  readonly terms = new Map<string, number>();
  readonly listeners: OnReply[] = [];
  readonly starts: number[] = [];
  /** The script finds these by itself, but Redis must be told of every key. */
  lines: Set<string> | undefined;

  add(steps: readonly Step[], onReply: OnReply): void {
    this.listeners.push(onReply);
    this.starts.push(1 + 3 * this.keys.length);
    let left = steps.length;
    for (const { redisKey, terms } of steps) {
      let place = this.terms.get(terms.json);
      if (!place) this.terms.set(terms.json, (place = this.terms.size + 1));
      this.keys.push(redisKey);
      this.places.push(--left > 0 && terms.order.action === 'take' ? -place : place);
      if (terms.order.turn) (this.lines ??= new Set()).add(redisKey + LINE_SUFFIX);
    }
  }

  get json(): string {
    return `[[${[...this.terms.keys()].join()}],${JSON.stringify(this.places)}]`;
  }

  answer(reply: number[] | undefined): void {
    this.listeners.forEach((listener, index) => {
      listener(reply, this.starts[index] ?? 0);
    });
  }
}

/** Sends the steps of one turn of the event loop as one script call for each slot, in order. */
export class StepBatcher {
  private filling = new Map<number, Batch>();
  private waiting: Batch[] = [];
  private stepsWaiting = 0;
  private stepsInFlight = 0;
  /** With one caller, waiting for the end of the turn would gather nothing. */
  private lastWasAlone = false;
  private readonly idle = new IdleWaiters(this);
  private readonly flushAtEndOfTurn = coalesced(atEndOfTurn, this.flush.bind(this));

  constructor(private readonly redis: RedisConnection) {}

  get busy(): boolean {
    return this.stepsWaiting + this.stepsInFlight > 0;
  }

  /** The steps run together, and their `take`s are all or nothing. Their keys share a slot. */
  add(steps: readonly Step[], onReply: OnReply): void {
    if (this.stepsWaiting >= MOST_STEPS_WAITING) {
      queueMicrotask(() => {
        onReply(undefined, 0);
      });
      return;
    }
    const slot = this.redis.slotOf(steps[0]?.redisKey ?? '');
    let batch = this.filling.get(slot);
    if (!batch) {
      this.filling.set(slot, (batch = new Batch()));
      this.waiting.push(batch);
    }
    batch.add(steps, onReply);
    this.stepsWaiting += steps.length;
    const enough = this.stepsInFlight === 0 ? STEPS_FOR_IDLE_REDIS : STEPS_PER_CALL;
    const isAlone = this.lastWasAlone && this.stepsInFlight === 0;
    if (isAlone || batch.keys.length >= enough) this.flush();
    else this.flushAtEndOfTurn();
  }

  /** Fulfils once every step has been answered or has failed. */
  drain(): Promise<void> {
    return this.idle.wait();
  }

  private flush(): void {
    // A cleared Map links to its successor, which would keep every batch until a full collection.
    this.filling = new Map();
    let sent = 0;
    for (const batch of this.waiting) {
      if (this.stepsInFlight >= MOST_STEPS_IN_FLIGHT) break;
      this.send(batch);
      sent++;
    }
    if (sent > 0) this.waiting = this.waiting.slice(sent);
  }

  private send(batch: Batch): void {
    const steps = batch.keys.length;
    this.lastWasAlone = batch.listeners.length === 1 && this.stepsInFlight === 0;
    this.stepsWaiting -= steps;
    this.stepsInFlight += steps;
    const finish = (reply: unknown): void => {
      this.stepsInFlight -= steps;
      batch.answer(Array.isArray(reply) ? (reply as number[]) : undefined);
      if (this.stepsWaiting > 0) this.flushAtEndOfTurn();
      else this.idle.check();
    };
    const keys = batch.lines ? [...batch.keys, ...batch.lines] : batch.keys;
    this.redis.run(QUOTAS_SCRIPT, keys, [batch.json]).then(finish, finish);
  }
}
