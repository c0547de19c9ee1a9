import { Batcher } from '../../../../redis/batcher.js';
import type { RedisConnection } from '../../../../redis/redis-connection.js';
import { ALGORITHMS } from '../../algorithms/algorithms.js';
import type { Period } from '../../algorithms/calendar.js';
import { sliceOf } from '../../algorithms/sliding-log.js';
import { ADVISING_ACTIONS, type Adjustment, type Charge, type Turn } from '../../charge.js';
import type { RateLimitDecision } from '../../rate-limit.options.js';
import type { RateLimitSettings } from '../../rate-limit.settings.js';
import { ADVICE_SUFFIX } from './advice.lua.js';
import { bandOf, LINE_SUFFIX } from './line.lua.js';
import { QUOTAS_SCRIPT, USED_UNIT } from './quotas.lua.js';

export interface Order extends Omit<Adjustment, 'action'> {
  /**
   * `undo` refunds a `take` if that left its receipt. `blockIfSpent` starts the block if the step
   * before it left no room for its amount.
   */
  readonly action: Adjustment['action'] | 'take' | 'undo' | 'leave' | 'blockIfSpent';
  readonly blockMs?: number;
  readonly lagMs?: number | undefined;
  readonly turn?: Turn | undefined;
  /** Whose place a turn takes in line. */
  readonly owner?: string | undefined;
  /** What is done first to the tally of the charges that were kept. */
  readonly onConfirmed?: Order | undefined;
}

/** What a step does. Steps in a batch that have the same terms send them once. */
export class Terms {
  readonly settings: RateLimitSettings;
  readonly limit: number;
  readonly capacity: number;
  readonly isAdvice: boolean;
  readonly json: string;

  constructor(
    charge: Charge,
    readonly order: Order,
    readonly period: Period | undefined,
  ) {
    const { algorithm, windowMs, shadow, follow } = (this.settings = charge.settings);
    const { action, turn } = order;
    this.limit = charge.limit;
    this.capacity = charge.capacity;
    this.isAdvice = ADVISING_ACTIONS.has(action);
    const isCharge = action === 'take' && !turn && order.amount > 0;
    const isPlain = isCharge && algorithm === 'sliding-window' && windowMs < USED_UNIT;
    // What is left out is `nil` in the script.
    this.json = JSON.stringify({
      tag: ALGORITHMS[algorithm].tag,
      window: windowMs,
      slice: algorithm === 'fixed-window' ? 1 : sliceOf(windowMs),
      boundaries: period && [period.start, period.end, period.nextEnd],
      rate: charge.rate,
      capacity: this.capacity,
      isPlain: isPlain || undefined,
      shadow: shadow || undefined,
      action: action === 'take' ? undefined : action,
      amount: order.amount,
      block: order.blockMs === 0 ? undefined : order.blockMs,
      chargedAt: order.chargedAt,
      lag: order.lagMs,
      isAdvice: this.isAdvice || undefined,
      serial: order.serial,
      remaining: order.remaining,
      turn: turn && {
        patience: turn.patienceMs,
        joins: turn.joins,
        ticket: turn.ticket,
        band: bandOf(turn.rank),
        owner: order.owner,
        follows: follow !== undefined,
      },
    });
  }
}

/** `ticket` is the place that it was given, or 0, and `front` owns the first place before it. */
type TurnAnswer = [ticket: number, front: string, serial: number, isProbe: 0 | 1];

type Answer =
  | number
  | [used: number, resetMs: number, waitMs: number, blocked: 0 | 1, delayMs: number, TurnAnswer?];

/** One thing for the script to do to one key, and what came of it. */
export class Step {
  /** Absent until Redis has answered, and if it failed. */
  decision: RateLimitDecision | undefined = undefined;
  isBlocked = false;
  /** How long a leaky bucket holds the call. */
  delayMs = 0;
  turn: TurnAnswer | undefined = undefined;

  constructor(
    readonly charge: Charge,
    readonly redisKey: string,
    readonly terms: Terms,
    /** A key that is written along with the change, so that it can be seen to have been made. */
    readonly receipt?: string,
  ) {}

  hear(answer: Answer): void {
    if (typeof answer === 'number') {
      const used = Math.floor(answer / USED_UNIT);
      this.decide(used, answer - used * USED_UNIT, 0);
      return;
    }
    const [used, resetMs, waitMs, blocked, delayMs, turn] = answer;
    this.isBlocked = blocked === 1;
    this.delayMs = delayMs;
    this.turn = turn;
    this.decide(used, resetMs, waitMs);
  }

  private decide(used: number, resetMs: number, retryAfterMs: number): void {
    const { limit, capacity } = this.terms;
    const remaining = this.isBlocked ? 0 : Math.max(0, capacity - used);
    this.decision = { allowed: retryAfterMs === 0, limit, used, remaining, resetMs, retryAfterMs };
  }
}

/** Steps that run together, and whose `take`s are all or nothing. Their keys differ, and share a slot. */
interface Stage {
  readonly steps: readonly Step[];
  /** Gets Redis's time. The steps have their decisions by then, unless Redis failed. */
  readonly onAnswer: (now: number) => void;
}

const MOST_STEPS_WAITING = 300_000;
/** A step in a line costs Redis about as much as this many others. */
const WEIGHT_OF_A_TURN = 20;

/** Sends the steps of one turn of the event loop as one script call for each slot, in order. */
export class StepSender {
  private stepsWaiting = 0;
  private readonly batcher = new Batcher<Stage>({
    send: (stages) => this.run(stages),
    batchSize: 128,
    idleBatchSize: 48,
    mostInFlight: 3000,
  });

  constructor(private readonly redis: RedisConnection) {}

  get busy(): boolean {
    return this.batcher.busy;
  }

  /** Answers come by callback, so that they are heard in the order in which Redis gave them. */
  send(steps: readonly Step[], onAnswer: Stage['onAnswer']): void {
    if (this.stepsWaiting >= MOST_STEPS_WAITING) {
      queueMicrotask(() => {
        onAnswer(NaN);
      });
      return;
    }
    let weight = 0;
    for (const { terms } of steps) weight += terms.order.turn ? WEIGHT_OF_A_TURN : 1;
    this.stepsWaiting += steps.length;
    this.batcher.add({ steps, onAnswer }, weight, this.redis.slotOf(steps[0]?.redisKey ?? ''));
  }

  /** Resolves once every step has been answered or has failed. */
  flush(): Promise<void> {
    return this.batcher.flush();
  }

  private async run(stages: Stage[]): Promise<void> {
    const steps: Step[] = [];
    for (const stage of stages) for (const step of stage.steps) steps.push(step);
    this.stepsWaiting -= steps.length;
    const { keys, json } = encode(stages, steps);
    let now = NaN;
    try {
      const reply = (await this.redis.run(QUOTAS_SCRIPT, keys, [json])) as Answer[];
      steps.forEach((step, index) => {
        step.hear(reply[index] as Answer);
      });
      now = Number(reply.at(-1));
    } catch {
      // The connection has reported it.
    }
    for (const { onAnswer } of stages) onAnswer(now);
  }
}

/**
 * `termsAt` and `receiptAt` say where each step's terms and receipt are, as Lua counts. A list ends
 * where the rest of it would be the usual value, and is left out if that is all of it.
 */
function encode(stages: Stage[], steps: Step[]): { keys: string[]; json: string } {
  const keys = steps.map(({ redisKey }) => redisKey);
  const places = new Map<string, number>();
  const termsAt: number[] = [];
  const receiptAt: number[] = [];
  let [hasLogs, hasTurns] = [false, false];
  for (const { redisKey, terms, receipt } of steps) {
    const place = places.get(terms.json) ?? places.set(terms.json, places.size + 1).size;
    termsAt.push(place);
    receiptAt.push(receipt ? keys.push(receipt) : 0);
    // The script finds these by itself, but Redis must be told of every key.
    if (terms.order.turn) keys.push(redisKey + LINE_SUFFIX);
    if (terms.order.turn || terms.isAdvice) keys.push(redisKey + ADVICE_SUFFIX);
    hasLogs ||= terms.settings.algorithm === 'sliding-log';
    hasTurns ||= terms.order.turn !== undefined;
  }
  const sizes = stages.map((stage) => stage.steps.length);
  const json =
    `{"steps":${steps.length},"terms":[${[...places.keys()].join()}]` +
    (hasLogs ? ',"hasLogs":true' : '') +
    (hasTurns ? ',"hasTurns":true' : '') +
    `${listOf('termsAt', termsAt, 1)}${listOf('stageSizes', sizes, 1)}${listOf('receiptAt', receiptAt, 0)}}`;
  return { keys, json };
}

function listOf(name: string, values: number[], usual: number): string {
  while (values.at(-1) === usual) values.pop();
  return values.length > 0 ? `,"${name}":[${values.join()}]` : '';
}
