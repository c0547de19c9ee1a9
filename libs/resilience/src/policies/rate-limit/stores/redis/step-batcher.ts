import { atEndOfTurn, coalesced } from '../../../../core/coalesced.js';
import { IdleWaiters } from '../../../../core/idle-waiters.js';
import type { RedisConnection } from '../../../../redis/redis-connection.js';
import { LINE_SUFFIX } from './line.lua.js';
import { FIRST_TERMS, QUOTAS_SCRIPT } from './quotas.lua.js';
import type { Answer, Step, Terms } from './steps.js';

/** Gets Redis's time. The steps have their decisions by then, unless Redis failed. */
export type OnAnswer = (now: number) => void;

/** A batch this full leaves at once, so Redis works on it while the next one fills. */
const STEPS_PER_CALL = 128;
/** An idle Redis gets its work sooner, or it and this process would only take turns. */
const STEPS_FOR_IDLE_REDIS = 48;
/** More would queue inside Redis, where the wait would count against their deadline. */
const MOST_STEPS_IN_FLIGHT = 3000;
const MOST_STEPS_WAITING = 300_000;

class Batch {
  readonly steps: Step[] = [];
  readonly listeners: OnAnswer[] = [];
  private readonly keys: string[] = [];
  private readonly places: number[] = [];
  private readonly terms = new Map<string, number>();
  /** The script finds these by itself, but Redis must be told of every key. */
  private lines: Set<string> | undefined = undefined;
  private hasLogs = false;

  add(steps: readonly Step[], listener: OnAnswer): void {
    this.listeners.push(listener);
    let left = steps.length;
    for (const step of steps) {
      const { redisKey, terms } = step;
      const place = this.terms.get(terms.json) ?? this.addTerms(terms);
      this.steps.push(step);
      this.keys.push(redisKey);
      this.places.push(--left > 0 && terms.order.action === 'take' ? -place : place);
      if (terms.order.turn) (this.lines ??= new Set()).add(redisKey + LINE_SUFFIX);
    }
  }

  run(redis: RedisConnection): Promise<unknown> {
    const { keys, places, lines } = this;
    while (places.at(-1) === FIRST_TERMS) places.pop();
    const terms = [...this.terms.keys()].join();
    const json = `[${keys.length},${this.hasLogs},[${places.join()}],${terms}]`;
    return redis.run(QUOTAS_SCRIPT, lines ? [...keys, ...lines] : keys, [json]);
  }

  hear(reply: Answer[] | undefined): void {
    let index = 0;
    if (reply) for (const step of this.steps) step.hear(reply[index++] as Answer);
    const now = Number(reply?.at(-1));
    for (const listener of this.listeners) listener(now);
  }

  private addTerms({ json, settings }: Terms): number {
    const place = FIRST_TERMS + this.terms.size;
    this.terms.set(json, place);
    this.hasLogs ||= settings.algorithm === 'sliding-log';
    return place;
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
  add(steps: readonly Step[], listener: OnAnswer): void {
    if (this.stepsWaiting >= MOST_STEPS_WAITING) {
      queueMicrotask(() => {
        listener(NaN);
      });
      return;
    }
    const slot = this.redis.slotOf(steps[0]?.redisKey ?? '');
    let batch = this.filling.get(slot);
    if (!batch) {
      this.filling.set(slot, (batch = new Batch()));
      this.waiting.push(batch);
    }
    batch.add(steps, listener);
    this.stepsWaiting += steps.length;
    const enough = this.stepsInFlight === 0 ? STEPS_FOR_IDLE_REDIS : STEPS_PER_CALL;
    const isAlone = this.lastWasAlone && this.stepsInFlight === 0;
    if (isAlone || batch.steps.length >= enough) this.flush();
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
    const steps = batch.steps.length;
    this.lastWasAlone = batch.listeners.length === 1 && this.stepsInFlight === 0;
    this.stepsWaiting -= steps;
    this.stepsInFlight += steps;
    const finish = (reply: unknown): void => {
      this.stepsInFlight -= steps;
      batch.hear(Array.isArray(reply) ? (reply as Answer[]) : undefined);
      if (this.stepsWaiting > 0) this.flushAtEndOfTurn();
      else this.idle.check();
    };
    batch.run(this.redis).then(finish, finish);
  }
}
