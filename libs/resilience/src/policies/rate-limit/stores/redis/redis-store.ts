import type { Clock } from '../../../../core/clock.js';
import type { RedisConnection } from '../../../../redis/redis-connection.js';
import type { Charge, QuotaStore } from '../../charge.js';
import type { RateLimitSettings } from '../../rate-limit.settings.js';
import { MemoryStore } from '../memory/memory-store.js';
import { RedisQuotas, type TakeStep } from './redis-quotas.js';
import { StepBatcher } from './step-batcher.js';

/** What an instance remembers of Redis's answers lives on the heap, so it has a lower cap. */
const MOST_REMEMBERED_KEYS = 100_000;

// eslint-disable-next-line @typescript-eslint/no-unsafe-class-instance-assignment -- this store opened them
const quotasOf = ({ policy }: Charge): RedisQuotas => policy.quotas as RedisQuotas;

/** Decides through Redis, and by each policy's `onStoreError` when Redis cannot. */
export class RedisStore implements QuotaStore {
  readonly clock: Clock;
  readonly isLocal = false;
  private readonly batcher: StepBatcher;
  private readonly local: MemoryStore;

  constructor(
    private readonly redis: RedisConnection,
    appClock: Clock,
    private readonly maxKeys: number,
  ) {
    this.clock = redis.clock;
    this.batcher = new StepBatcher(redis);
    this.local = new MemoryStore(appClock, maxKeys, (charge) => quotasOf(charge).local);
  }

  open(name: string, settings: RateLimitSettings): RedisQuotas {
    const { redis, batcher, local } = this;
    const maxKeys = Math.min(this.maxKeys, MOST_REMEMBERED_KEYS);
    return new RedisQuotas(name, settings, local.open(name, settings), { redis, batcher, maxKeys });
  }

  /** On Cluster, each slot's steps are all or nothing by themselves. */
  take(charges: readonly Charge[]): Promise<void> | undefined {
    const steps = this.takeLocally(charges);
    if (steps.length === 0) {
      this.standIn(charges);
      return undefined;
    }
    return steps.length > 1 && this.redis.mayBeCluster
      ? this.askEachSlot(steps, charges)
      : this.ask(steps, charges);
  }

  flush(): Promise<void> {
    return this.batcher.drain();
  }

  /** Returns the steps that Redis must decide: none if what this instance knows is enough. */
  private takeLocally(charges: readonly Charge[]): TakeStep[] {
    const steps: TakeStep[] = [];
    const { available } = this.redis;
    let isRefused = false;
    for (const charge of charges) {
      const mayRepeat = available && !charge.turn;
      charge.decision = mayRepeat ? quotasOf(charge).refusals.recent(charge, charges) : undefined;
      charge.storeFailed = false;
      isRefused ||= charge.refuses;
    }
    if (isRefused) return steps;
    for (const charge of charges) {
      if (charge.decision) continue;
      const quotas = quotasOf(charge);
      charge.storeFailed = !available && this.redis.isDownAt(quotas.redisKeyOf(charge.key));
      if (!charge.storeFailed && !quotas.takeFromAllowance(charge)) {
        steps.push(quotas.takeStep(charge));
      }
    }
    return steps;
  }

  private ask(steps: TakeStep[], stage: readonly Charge[], isWhole = true): Promise<void> {
    return new Promise((done) => {
      this.batcher.add(steps, (now) => {
        this.hear(steps, stage, now);
        if (isWhole) this.standIn(stage);
        done();
      });
    });
  }

  private async askEachSlot(steps: TakeStep[], stage: readonly Charge[]): Promise<void> {
    const groups = new Map<number, TakeStep[]>();
    for (const step of steps) {
      const slot = this.redis.slotOf(step.redisKey);
      groups.set(slot, [...(groups.get(slot) ?? []), step]);
    }
    await Promise.all([...groups.values()].map((group) => this.ask(group, stage, false)));
    this.standIn(stage);
  }

  private hear(steps: TakeStep[], stage: readonly Charge[], now: number): void {
    let admitted = true;
    for (const step of steps) {
      quotasOf(step.charge).hear(step, stage);
      admitted &&= !step.charge.refuses;
    }
    if (!admitted) return;
    for (const { charge, decision, delayMs } of steps) {
      if (decision?.allowed) charge.hold(quotasOf(charge), now, delayMs);
    }
  }

  /** Applies `onStoreError` to the charges that Redis failed. */
  private standIn(charges: readonly Charge[]): void {
    let local: Charge[] | undefined;
    for (const charge of charges) {
      if (!charge.storeFailed) continue;
      charge.policy.counts.storeErrors++;
      if (charge.settings.onStoreError !== 'local') continue;
      charge.decision = quotasOf(charge).refusals.standing(charge, charge.cost);
      if (!charge.decision) (local ??= []).push(charge);
    }
    if (local) this.local.take(local);
  }
}
