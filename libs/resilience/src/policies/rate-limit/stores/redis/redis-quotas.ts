import type { RedisConnection } from '../../../../redis/redis-connection.js';
import { ALGORITHMS } from '../../algorithms/algorithms.js';
import type { Adjustment, Charge, ChargeHolder, Quotas } from '../../charge.js';
import { storedKeyOf } from '../../keys/client-key.js';
import type { RateLimitDecision } from '../../rate-limit.options.js';
import type { RateLimitSettings } from '../../rate-limit.settings.js';
import type { MemoryQuotas } from '../memory/memory-store.js';
import { Allowances, type Allowance } from './allowances.js';
import { KnownRefusals } from './known-refusals.js';
import type { StepBatcher } from './step-batcher.js';
import { Step, Terms, type Order } from './steps.js';

/** Ends the key that tallies the charges which were kept when their call ended. */
const CONFIRMED = ':kept';

export interface RedisQuotasContext {
  readonly redis: RedisConnection;
  readonly batcher: StepBatcher;
  /** For what this instance remembers of Redis's answers. */
  readonly maxKeys: number;
}

export class TakeStep extends Step {
  constructor(
    redisKey: string,
    terms: Terms,
    readonly charge: Charge,
    readonly allowance: Allowance | undefined,
  ) {
    super(redisKey, terms);
  }
}

/** One policy's quotas in Redis. */
export class RedisQuotas implements Quotas, ChargeHolder {
  readonly refusals: KnownRefusals;
  private readonly allowances: Allowances | undefined;
  private readonly keyStart: string;
  private lastTake: Terms | undefined;

  constructor(
    name: string,
    settings: RateLimitSettings,
    /** They stand in while Redis is down. */
    readonly local: MemoryQuotas,
    private readonly context: RedisQuotasContext,
  ) {
    const { redis, batcher, maxKeys } = context;
    const { calendar, algorithm, windowMs } = settings;
    // With the algorithm and window in the key, two versions of a policy can run side by side.
    const [format, shape] = calendar
      ? ['cal1', calendar.id]
      : ['rl1', `${ALGORITHMS[algorithm].tag}${windowMs}`];
    this.keyStart = [redis.prefix, format, encodeURIComponent(name), shape, '{'].join(':');
    this.refusals = new KnownRefusals(redis.clock, maxKeys);
    if (settings.consistency === 'eventual') {
      this.allowances = new Allowances(this, batcher, redis.clock, maxKeys);
    }
  }

  /** The client is the hash tag, so all of its rules share a Cluster slot. */
  redisKeyOf(key: string): string {
    return `${this.keyStart}${storedKeyOf(key)}}`;
  }

  termsOf({ settings, limit }: Pick<Charge, 'settings' | 'limit'>, order: Order): Terms {
    const period = settings.calendar?.periodAt(this.context.redis.deadline(0));
    return new Terms(settings, limit, order, period);
  }

  now({ key }: Charge): number {
    return this.context.redis.deadline(0, this.redisKeyOf(key));
  }

  /** A block can outlast this instance's view of the quota, so a refused client gets no share. */
  takeFromAllowance(charge: Charge): boolean {
    const { allowances, refusals } = this;
    if (!allowances || charge.turn || refusals.standing(charge, charge.cost)) return false;
    return allowances.take(charge);
  }

  takeStep(charge: Charge): TakeStep {
    const { settings, limit, cost: amount, turn } = charge;
    const blockMs = charge.refusalBlocks ? settings.blockMs : 0;
    let terms = this.lastTake;
    if (
      turn ||
      terms?.settings !== settings ||
      terms.limit !== limit ||
      terms.order.amount !== amount ||
      terms.order.blockMs !== blockMs ||
      (terms.period && terms.period.end <= this.context.redis.deadline(0))
    ) {
      terms = this.termsOf(charge, { action: 'take', amount, blockMs, turn });
      if (!turn) this.lastTake = terms;
    }
    const allowance = this.allowances?.beforeAsking(charge, amount);
    return new TakeStep(
      allowance?.redisKey ?? this.redisKeyOf(charge.key),
      terms,
      charge,
      allowance,
    );
  }

  /** Gives a charge Redis's answer. */
  hear(step: TakeStep, stage: readonly Charge[]): void {
    const { charge, decision, allowance } = step;
    charge.decision = decision;
    charge.storeFailed = !decision;
    allowance?.answered(charge.cost, decision, this.context.redis.clock);
    if (charge.turn) charge.turn.ticket = step.ticket || charge.turn.ticket;
    else this.refusals.hear(charge, step, stage);
  }

  stillRefuses(charge: Charge): boolean {
    const { redis } = this.context;
    const isDown = !redis.available && redis.isDownAt(this.redisKeyOf(charge.key));
    if (isDown && charge.settings.onStoreError !== 'local') return false;
    const known = isDown
      ? this.refusals.standing(charge, charge.cost)
      : this.refusals.recent(charge, [charge]);
    if (known) charge.decision = known;
    return known !== undefined || (isDown && this.local.stillRefuses(charge));
  }

  leaveLine(charge: Charge): void {
    const { turn } = charge;
    this.local.leaveLine(charge);
    if (!turn?.ticket) return;
    void this.ask(charge, { action: 'peek', amount: 0, turn: { ...turn, joins: false } });
  }

  correct(charge: Charge, permits: number): void {
    const { key, chargedAt } = charge;
    this.refusals.forget(key);
    if (permits < 0) {
      void this.ask(charge, { action: 'refund', amount: -permits, chargedAt });
      return;
    }
    const order = { action: 'record', amount: permits, lagMs: charge.turn?.lagMs } as const;
    void this.ask(charge, order).then((decision) => {
      if (decision) return;
      charge.policy.counts.storeErrors++;
      if (charge.settings.onStoreError === 'local') this.local.correct(charge, permits);
    });
  }

  confirm(charge: Charge): void {
    const { cost: amount, settings } = charge;
    const order = { action: 'blockIfSpent', amount, blockMs: settings.blockMs } as const;
    void this.ask(charge, order, { action: 'record', amount });
  }

  async adjust(charge: Charge, adjustment: Adjustment): Promise<void> {
    const { action } = adjustment;
    const { settings, policy, key } = charge;
    const givesBack = action === 'reset' || action === 'refund';
    if (givesBack || action === 'unblock') this.refusals.forget(key);
    // What an earlier outage left in memory must not come back with the next one.
    if (action === 'reset' || action === 'unblock') this.local.adjust(charge, adjustment);
    const onConfirmed = givesBack && settings.count !== 'all' ? adjustment : undefined;
    charge.decision = await this.ask(charge, adjustment, onConfirmed);
    charge.storeFailed = !charge.decision;
    if (!charge.storeFailed) return;
    policy.counts.storeErrors++;
    if (settings.onStoreError !== 'local') return;
    this.local.adjust(charge, adjustment);
    const known = this.refusals.standing(charge, 1);
    if (known && known.retryAfterMs > charge.retryAfterMs) charge.decision = known;
  }

  forgetAnswers(): void {
    this.refusals.distrust();
  }

  close(): void {
    this.allowances?.close();
    this.refusals.clear();
    this.local.close();
  }

  /** Fulfils with nothing if Redis failed. */
  private ask(
    charge: Charge,
    order: Order,
    onConfirmed?: Order,
  ): Promise<RateLimitDecision | undefined> {
    const { batcher, redis } = this.context;
    const redisKey = this.redisKeyOf(charge.key);
    const step = new Step(redisKey, this.termsOf(charge, order));
    const steps = [step];
    if (onConfirmed)
      steps.unshift(new Step(redisKey + CONFIRMED, this.termsOf(charge, onConfirmed)));
    const allowance = this.allowances?.beforeAsking(charge, 0);
    return new Promise((resolve) => {
      batcher.add(steps, () => {
        this.refusals.hear(charge, step);
        allowance?.answered(0, step.decision, redis.clock);
        resolve(step.decision);
      });
    });
  }
}
