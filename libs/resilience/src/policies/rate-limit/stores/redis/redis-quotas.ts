import type { Clock } from '../../../../core/clock.js';
import { ALGORITHMS } from '../../algorithms/algorithms.js';
import type { Adjustment, Charge, ChargeHolder } from '../../charge.js';
import { storedKeyOf } from '../../keys/client-key.js';
import type { RateLimitDecision } from '../../rate-limit.options.js';
import type { RateLimitSettings } from '../../rate-limit.settings.js';
import { Allowances, type Allowance } from './allowances.js';
import type { Batcher, Step } from './batcher.js';
import { KnownRefusals } from './known-refusals.js';
import { decisionAt, isBlockedAt, STEP_SIZE } from './reply.js';
import { Terms } from './terms.js';

const FORMAT = 'rl1';
/** Ends the key that tallies the charges which were kept when their call ended. */
const CONFIRMED = ':kept';

export interface RedisQuotasContext {
  readonly prefix: string;
  readonly batcher: Batcher;
  readonly clock: Clock;
  /** For what this instance remembers of Redis's answers. */
  readonly maxKeys: number;
}

export interface TakeStep extends Step {
  readonly charge: Charge;
  readonly quotas: RedisQuotas;
  readonly allowance: Allowance | undefined;
}

/** One policy's quotas in Redis. */
export class RedisQuotas implements ChargeHolder {
  readonly refusals: KnownRefusals;
  private readonly allowances: Allowances | undefined;
  private readonly keyStart: string;
  private lastTake: Terms | undefined;

  constructor(
    name: string,
    private readonly settings: RateLimitSettings,
    private readonly context: RedisQuotasContext,
  ) {
    const { prefix, batcher, clock, maxKeys } = context;
    // With the algorithm and window in the key, two versions of a policy can run side by side.
    const shape = `${ALGORITHMS[settings.algorithm].tag}${settings.windowMs}`;
    this.keyStart = [prefix, FORMAT, encodeURIComponent(name), shape, '{'].join(':');
    this.refusals = new KnownRefusals(clock, maxKeys);
    if (settings.consistency === 'eventual') {
      this.allowances = new Allowances(settings, batcher, clock, maxKeys, this.redisKeyOf);
    }
  }

  /** The client is the hash tag, so all of its rules share a Cluster slot. */
  readonly redisKeyOf = (key: string): string => `${this.keyStart}${storedKeyOf(key)}}`;

  /** A block can outlast this instance's view of the quota, so a refused client gets no share. */
  takeFromAllowance(charge: Charge): boolean {
    const { allowances, refusals } = this;
    if (!allowances || refusals.standing(charge.key, charge.limit, charge.cost)) return false;
    return allowances.take(charge);
  }

  takeStep(charge: Charge): TakeStep {
    const { limit, cost } = charge;
    const blockMs = charge.refusalBlocks ? this.settings.blockMs : 0;
    let terms = this.lastTake;
    if (terms?.limit !== limit || terms.amount !== cost || terms.blockMs !== blockMs) {
      terms = this.lastTake = new Terms(this.settings, 'take', limit, cost, blockMs);
    }
    const allowance = this.allowances?.beforeAsking(charge, cost);
    const redisKey = allowance?.redisKey ?? this.redisKeyOf(charge.key);
    return { redisKey, terms, charge, quotas: this, allowance };
  }

  /** Reads Redis's answer on a key, and remembers a refusal that only time will lift. */
  hear(
    charge: Charge,
    cost: number,
    reply: number[],
    at: number,
    stage?: readonly Charge[],
  ): RateLimitDecision {
    const decision = decisionAt(reply, at, charge.limit);
    const blocked = isBlockedAt(reply, at);
    // Unless every call counts, a refund may be moments away. Only a call can start a block.
    const lasts = stage && this.settings.count === 'all' && !decision.allowed;
    if (blocked || lasts)
      this.refusals.remember(charge.key, { decision, cost, blocked }, stage ?? []);
    else this.refusals.forget(charge.key);
    return decision;
  }

  release(charge: Charge): void {
    const { key, limit, cost, chargedAt } = charge;
    const terms = new Terms(this.settings, 'refund', limit, cost, 0, chargedAt);
    this.refusals.forget(key);
    void this.ask(charge, [{ redisKey: this.redisKeyOf(key), terms }]);
  }

  confirm(charge: Charge): void {
    const { settings } = this;
    const { key, limit, cost } = charge;
    const redisKey = this.redisKeyOf(key);
    void this.ask(charge, [
      { redisKey: redisKey + CONFIRMED, terms: new Terms(settings, 'record', limit, cost) },
      { redisKey, terms: new Terms(settings, 'blockIfSpent', limit, cost, settings.blockMs) },
    ]);
  }

  /** Fulfils with nothing if Redis failed. */
  adjust(charge: Charge, { action, amount }: Adjustment): Promise<RateLimitDecision | undefined> {
    const { settings } = this;
    const redisKey = this.redisKeyOf(charge.key);
    const terms = new Terms(settings, action, charge.limit, amount);
    const steps = [{ redisKey, terms }];
    if (action === 'reset' || action === 'refund') {
      this.refusals.forget(charge.key);
      if (settings.count !== 'all') steps.unshift({ redisKey: redisKey + CONFIRMED, terms });
    }
    return this.ask(charge, steps);
  }

  close(): void {
    this.allowances?.close();
    this.refusals.clear();
  }

  /** The last step is the one on the charge's own key. */
  private ask(charge: Charge, steps: Step[]): Promise<RateLimitDecision | undefined> {
    const allowance = this.allowances?.beforeAsking(charge, 0);
    return new Promise((resolve) => {
      this.context.batcher.add(steps, (reply, at) => {
        const decision = reply && this.hear(charge, 1, reply, at + (steps.length - 1) * STEP_SIZE);
        allowance?.answered(0, decision, Math.floor(this.context.clock.now()));
        resolve(decision);
      });
    });
  }
}
