import type { Clock } from '../../../../core/clock.js';
import type { Environment } from '../../../../core/environment.js';
import type { Presence } from '../../../../redis/presence.js';
import type { RedisConnection } from '../../../../redis/redis-connection.js';
import type { Charge, QuotaStore } from '../../charge.js';
import type { RateLimitSettings } from '../../rate-limit.settings.js';
import { MemoryStore } from '../memory/memory-store.js';
import { Journal } from './journal.js';
import { bandOf, LINE_SUFFIX, SWEEP_LINE_SCRIPT } from './line.lua.js';
import { RedisQuotas, type TakeStep } from './redis-quotas.js';
import { StepSender } from './steps.js';

/** What an instance remembers of Redis's answers lives on the heap, so it has a lower cap. */
const MOST_REMEMBERED_KEYS = 100_000;

// eslint-disable-next-line @typescript-eslint/no-unsafe-class-instance-assignment -- this store opened them
const quotasOf = ({ policy }: Charge): RedisQuotas => policy.quotas as RedisQuotas;

/** Decides through Redis, and by each policy's `onStoreError` when Redis cannot. */
export class RedisStore implements QuotaStore {
  readonly clock: Clock;
  readonly isLocal = false;
  private readonly presence: Presence;
  private readonly sender: StepSender;
  private readonly journal: Journal;
  private readonly local: MemoryStore;
  private readonly maxKeys: number;
  /** The lines and owners whose places are being looked into. */
  private readonly sweeping = new Set<string>();
  private lastTicket = 0;

  /** `onRoom` hears that waiters may have moved up. */
  constructor(
    private readonly redis: RedisConnection,
    { clock, settings, events }: Environment,
    private readonly onRoom: () => void,
  ) {
    const presence = (this.presence = redis.presence);
    this.clock = redis.clock;
    this.sender = new StepSender(redis);
    this.journal = new Journal(redis, events);
    this.local = new MemoryStore(clock, settings.maxKeys, (charge) => quotasOf(charge).local);
    this.maxKeys = Math.min(settings.maxKeys, MOST_REMEMBERED_KEYS);
    presence.onBeat((someoneLapsed) => {
      if (someoneLapsed) onRoom();
    });
  }

  open(name: string, settings: RateLimitSettings): RedisQuotas {
    const { redis, presence, sender, journal, local, maxKeys } = this;
    const context = { redis, sender, journal, maxKeys };
    const quotas = new RedisQuotas(name, settings, local.open(name, settings), context);
    presence.join();
    if (quotas.isLedger) redis.eviction.watch();
    return quotas;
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

  async close(): Promise<void> {
    await this.sender.flush();
    await this.journal.close();
  }

  /** Returns the steps that Redis must decide: none if what this instance knows is enough. */
  private takeLocally(charges: readonly Charge[]): TakeStep[] {
    const steps: TakeStep[] = [];
    const { available } = this.redis;
    let isRefused = false;
    for (const charge of charges) {
      if (charge.isMetered) quotasOf(charge).isLedger = true;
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
      this.sender.send(steps, (now) => {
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
      if (step.turn?.[1]) void this.sweep(step.redisKey + LINE_SUFFIX, step.turn[1]);
    }
    if (!admitted) return;
    for (const { charge, decision, delayMs } of steps) {
      if (decision?.allowed) charge.hold(quotasOf(charge), now, delayMs);
    }
  }

  /** Takes an owner's places out of a line, if nobody stands behind them any more. */
  private async sweep(line: string, owner: string): Promise<void> {
    const id = `${line} ${owner}`;
    if (this.sweeping.has(id)) return;
    this.sweeping.add(id);
    try {
      if (!(await this.presence.hasLapsed(owner))) return;
      let from: string | null = '-inf';
      while (from)
        from = (await this.redis.run(SWEEP_LINE_SCRIPT, [line], [owner, from])) as string | null;
      this.onRoom();
    } catch {
      // The connection has reported it, and the next answer will name the owner again.
    } finally {
      this.sweeping.delete(id);
    }
  }

  /** Applies `onStoreError` to the charges that Redis failed. */
  private standIn(charges: readonly Charge[]): void {
    let local: Charge[] | undefined;
    for (const charge of charges) {
      if (!charge.storeFailed) continue;
      const { refusals, standIn } = quotasOf(charge);
      charge.policy.counts.storeErrors++;
      if (charge.turn) this.presence.disownPlaces();
      if (charge.settings.onStoreError === 'allow') standIn.hold(charge);
      if (charge.settings.onStoreError !== 'local') continue;
      charge.decision = refusals.standing(charge, charge.cost);
      if (charge.decision) continue;
      standIn.prepare(charge);
      (local ??= []).push(charge);
    }
    if (!local) return;
    this.local.take(local);
    for (const charge of local) {
      const { standIn } = quotasOf(charge);
      const { turn, holder } = charge;
      if (holder) standIn.hold(charge);
      else if (turn?.localTicket) turn.ticket ||= this.newTicket() + bandOf(turn.rank);
      standIn.describe(charge);
    }
  }

  /** For one who joins a line while Redis is down, and is to keep that place afterwards. */
  private newTicket(): number {
    return (this.lastTicket = Math.max(this.lastTicket + 1, this.redis.deadline(0) * 1000));
  }
}
