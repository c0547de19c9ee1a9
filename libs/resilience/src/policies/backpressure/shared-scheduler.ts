import type { Environment } from '../../core/environment.js';
import type { PolicyIdentity } from '../../core/policy.js';
import type { RedisConnection } from '../../redis/redis-connection.js';
import type { QueueSettings } from './backpressure.settings.js';
import type { QueueEntry, SlotPool } from './queue-entry.js';
import type { QueueStats } from './queue.js';
import { Scheduler, type Refusal } from './scheduler.js';
import { SharedSlots, type Claim, type ClaimListener } from './shared/shared-slots.js';

/** A scheduler whose slots are the fleet's: Redis says when one is free, unless it is down. */
export class SharedScheduler extends Scheduler implements ClaimListener<QueueEntry> {
  private readonly shared: SharedSlots<QueueEntry>;

  constructor(
    identity: PolicyIdentity,
    settings: QueueSettings,
    environment: Environment,
    redis: RedisConnection,
  ) {
    super(identity, settings, environment);
    this.shared = new SharedSlots(redis, identity.publicName, settings.stallTimeoutMs, this);
  }

  override update(settings: QueueSettings): void {
    super.update(settings);
    this.shared.catchUp();
  }

  override setPaused(paused: boolean): void {
    // A place in Redis's line would take slots from instances that go on.
    for (const entry of this.pools.waiters()) {
      if (paused) this.dropClaim(entry);
      else this.claim(entry, true);
    }
    super.setPaused(paused);
  }

  override stats(): QueueStats {
    return { ...super.stats(), storeErrors: this.shared.errors };
  }

  override start(): void {
    this.shared.listen();
  }

  override async close(): Promise<void> {
    const asking = this.shared.holders().filter(({ awaits }) => awaits === 'redis');
    void super.close();
    for (const entry of asking) this.evict(entry, 'shutting_down');
    await this.shared.close();
  }

  granted(claim: Claim<QueueEntry>): void {
    const now = this.environment.clock.now();
    const { holder } = claim;
    // Redis says that it is this instance's turn, and the room says whose.
    const entry = (holder.line && holder.pool.room?.takeTurn(now, 0)) ?? holder;
    [holder.claim, entry.claim] = [entry.claim, claim];
    if (holder.claim) holder.claim.holder = holder;
    claim.holder = entry;
    if (entry.line || !this.paused) {
      entry.lender = undefined;
      this.startUnlessOverdue(entry, now);
    } else {
      this.dropClaim(entry);
      this.notGranted(entry);
    }
  }

  notGranted(entry: QueueEntry): void {
    if (entry.awaits !== 'redis') return;
    this.waiters.remove(entry);
    if (this.paused || entry.lender || entry.claim?.state === 'released') this.dropClaim(entry);
    this.settle(entry, this.placeHere(entry, this.environment.clock.now()));
  }

  storeFailed(): void {
    if (this.settings.onStoreError !== 'deny') this.fillAll();
    else {
      const denied = [...this.pools.waiters()].filter((entry) => !entry.unattended && !entry.job);
      for (const entry of denied) this.evict(entry, 'store_unavailable');
    }
  }

  protected override seekSlot(entry: QueueEntry, now: number): Refusal | undefined {
    if (!this.mustAsk(entry)) return this.placeHere(entry, now);
    this.waiters.add(entry, 'redis');
    // A nested call only looks for a free slot, since it can borrow one.
    this.claim(entry, !entry.lender && (entry.unattended || this.pools.maxDepth > 0));
    return undefined;
  }

  protected override hasSlot(pool: SlotPool): boolean {
    const { onStoreError } = this.settings;
    if (this.paused || !this.shared.isDown || onStoreError === 'deny') return false;
    return onStoreError === 'allow' || pool.running < this.shared.shareOf(pool.limit);
  }

  protected override seat(entry: QueueEntry, now: number, inFront: boolean): void {
    super.seat(entry, now, inFront);
    if (!this.paused) this.claim(entry, true);
  }

  protected override grant(entry: QueueEntry, now: number): void {
    if (this.shared.isDown && !entry.lender) this.shared.seize(this.claim(entry, true));
    super.grant(entry, now);
  }

  protected override freed(entry: QueueEntry): void {
    this.dropClaim(entry);
  }

  protected override leave(entry: QueueEntry): void {
    this.dropClaim(entry);
    super.leave(entry);
  }

  /** Whether it takes Redis to know if the entry waits. If others are asking, it keeps behind them. */
  private mustAsk({ pool, job }: QueueEntry): boolean {
    if (this.shared.isDown || this.paused || this.pools.isFull) return false;
    const hasPlace = pool.depth < this.pools.maxDepth;
    if (job && pool.delayed > 0 && !hasPlace) return false;
    return (pool.running < pool.limit && !pool.room?.size) || pool.asking > 0;
  }

  private placeHere(entry: QueueEntry, now: number): Refusal | undefined {
    const isDenied = this.shared.isDown && this.settings.onStoreError === 'deny';
    return isDenied && !entry.unattended && !entry.lender
      ? 'store_unavailable'
      : super.seekSlot(entry, now);
  }

  private claim(entry: QueueEntry, mayWait: boolean): Claim<QueueEntry> | undefined {
    const { pool, placement } = entry;
    return (entry.claim ??= this.shared.claim(entry, pool, mayWait && placement.priority));
  }

  private dropClaim(entry: QueueEntry): void {
    if (entry.claim) this.shared.release(entry.claim);
    entry.claim = undefined;
  }
}
