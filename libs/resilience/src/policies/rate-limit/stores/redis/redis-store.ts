import type { RedisConnection } from '../../../../redis/redis-connection.js';
import type { Charge } from '../../charge.js';
import type { RateLimitSettings } from '../../rate-limit.settings.js';
import { Batcher } from './batcher.js';
import { RedisQuotas, type TakeStep } from './redis-quotas.js';
import { delayAt, STEP_SIZE } from './reply.js';

/** What an instance remembers of Redis's answers lives on the heap, so it has a lower cap. */
const MOST_REMEMBERED_KEYS = 100_000;

/** Decides stages of charges through Redis. A charge that Redis failed gets `storeFailed`. */
export class RedisStore {
  private readonly batcher: Batcher;

  constructor(
    private readonly redis: RedisConnection,
    private readonly maxKeys: number,
  ) {
    this.batcher = new Batcher(redis);
  }

  define(name: string, settings: RateLimitSettings): RedisQuotas {
    const { prefix, clock } = this.redis;
    const maxKeys = Math.min(this.maxKeys, MOST_REMEMBERED_KEYS);
    return new RedisQuotas(name, settings, { prefix, batcher: this.batcher, clock, maxKeys });
  }

  /** Returns the steps that Redis must decide: none if what this instance knows is enough. */
  takeLocally(charges: readonly Charge[]): TakeStep[] {
    const steps: TakeStep[] = [];
    const { available } = this.redis;
    if (available && this.repeatRefusals(charges)) return steps;
    for (const charge of charges) {
      const quotas = charge.policy.shared;
      if (!quotas || charge.decision) continue;
      if (!available && this.redis.isDownAt(quotas.redisKeyOf(charge.key)))
        charge.storeFailed = true;
      else if (!quotas.takeFromAllowance(charge)) steps.push(quotas.takeStep(charge));
    }
    return steps;
  }

  /** Each slot's steps are all or nothing. The caller undoes the others' if one refuses. */
  take(steps: TakeStep[], stage: readonly Charge[], done: () => void): void {
    const groups = this.redis.isCluster ? this.bySlot(steps) : [steps];
    let open = groups.length;
    for (const group of groups) {
      this.batcher.add(group, (reply, at) => {
        this.hear(group, stage, reply, at);
        if (--open === 0) done();
      });
    }
  }

  drain(): Promise<void> {
    return this.batcher.drain();
  }

  private repeatRefusals(charges: readonly Charge[]): boolean {
    let refused = false;
    for (const charge of charges) {
      charge.decision = charge.policy.shared?.refusals.recent(charge, charges);
      refused ||= charge.refuses;
    }
    return refused;
  }

  private bySlot(steps: TakeStep[]): TakeStep[][] {
    const groups = new Map<number, TakeStep[]>();
    for (const step of steps) {
      const slot = this.redis.slotOf(step.redisKey);
      groups.set(slot, [...(groups.get(slot) ?? []), step]);
    }
    return [...groups.values()];
  }

  private hear(
    steps: TakeStep[],
    stage: readonly Charge[],
    reply: number[] | undefined,
    start: number,
  ): void {
    let admitted = true;
    let at = start;
    for (const { charge, quotas, allowance } of steps) {
      if (reply) charge.decision = quotas.hear(charge, charge.cost, reply, at, stage);
      else charge.storeFailed = true;
      allowance?.answered(charge.cost, charge.decision, Math.floor(this.redis.clock.now()));
      admitted &&= !charge.refuses;
      at += STEP_SIZE;
    }
    if (!reply || !admitted) return;
    at = start;
    for (const { charge, quotas } of steps) {
      if (charge.decision?.allowed && charge.cost > 0) {
        charge.hold(quotas, reply[0] ?? 0, delayAt(reply, at));
      }
      at += STEP_SIZE;
    }
  }
}
