import type { Timer } from '../../../core/clock.js';
import { atEndOfTurn, coalesced } from '../../../core/coalesced.js';
import { PRIORITIES, type PriorityLevel } from '../../../core/priority.js';
import { portionOf, type Presence } from '../../../redis/presence.js';
import type { RedisConnection } from '../../../redis/redis-connection.js';
import { Outbox, type Claim, type ClaimPool } from './outbox.js';
import {
  CATCH_UP,
  SLOTS_FORMAT,
  SLOTS_SCRIPT,
  type LeaseStep,
  type Loss,
  type SlotsReply,
} from './slots.lua.js';

export type { Claim };

export interface ClaimListener<Holder> {
  granted(claim: Claim<Holder>): void;
  /** No slot was free, or Redis is down. The claim keeps its place in line if it may wait. */
  notGranted(holder: Holder): void;
  /** `isDown` has become true. */
  storeFailed(): void;
}

// Shares of `stallTimeout`. A lease ends, and the next renewal of any instance sweeps it away.
const LEASE = 0.75;
const RENEW_EVERY = 0.2;
/** One lost reply or connection is no outage, and must not let calls past the limit. */
const GRACE_MS = 500;
const RETRY_EVERY_MS = 1000;
/** When Redis has lost the slots, their holders get two beats to state them again. */
const RESTATING_MS = 600;
/** Ids of one length sort in the order in which they were made. */
const FIRST_ID = 36 ** 8;

/**
 * This instance's claims on a queue's slots in Redis, all under one lease. One batch is in flight
 * at a time. Whenever it is unsure what Redis has, it replaces all of that with what it has itself.
 */
export class SharedSlots<Holder> {
  /** While set, Redis is not asked. */
  isDown = false;
  errors = 0;
  private readonly presence: Presence;
  private readonly key: string;
  private readonly channel: string;
  private readonly outbox: Outbox<Holder>;
  private claims = new Map<string, Claim<Holder>>();
  private nextId = FIRST_ID;
  private step: LeaseStep = 'reset';
  /** When the lease ends at the earliest; 0 if there is none. */
  private leaseEndsAt = 0;
  /** Until then no slot is handed out, since others may not have stated theirs. */
  private restatingUntil = 0;
  /** The pools that were last served with less than their whole limit. */
  private readonly heldBack = new Map<string, ClaimPool>();
  private failingSince: number | undefined;
  private inFlight: Promise<void> | undefined;
  private timer: Timer | undefined;
  private isListening = false;
  private isClosed = false;

  constructor(
    private readonly redis: RedisConnection,
    name: string,
    private readonly stallTimeoutMs: number,
    private readonly listener: ClaimListener<Holder>,
  ) {
    this.key = `${redis.prefix}:${SLOTS_FORMAT}:${name}`;
    this.channel = `${redis.prefix}:${SLOTS_FORMAT}:`;
    this.presence = redis.presence;
    this.outbox = new Outbox(this.presence.id);
    this.presence.join();
  }

  private get isIdle(): boolean {
    return this.claims.size === 0 && this.leaseEndsAt === 0 && this.failingSince === undefined;
  }

  listen(): void {
    if (this.isListening) return;
    this.isListening = true;
    this.redis.subscribe(this.channel + this.presence.id, this.hear, this.catchUp);
    this.presence.onBeat(this.check);
    this.redis.onRecovery(() => {
      // A replica or a snapshot may have the lease, and yet lack the last writes under it.
      this.step = 'reset';
      this.catchUp();
    });
  }

  /** Asks for a slot. With no priority, the claim takes a free one or nothing. */
  claim(holder: Holder, pool: ClaimPool, priority: PriorityLevel | false): Claim<Holder> {
    const place = priority ? String(PRIORITIES.indexOf(priority)) : '';
    const claim: Claim<Holder> = {
      holder,
      pool,
      poolName: undefined,
      place,
      id: this.newId(),
      state: 'unsent',
    };
    this.claims.set(claim.id, claim);
    if (this.step !== 'reset') this.outbox.ask(claim);
    if (this.claims.size === 1) this.presence.stayBusy();
    this.listen();
    this.sendSoon();
    return claim;
  }

  /** This instance's part of a limit while Redis is down. One that never saw the fleet has one slot. */
  shareOf(limit: number): number {
    return portionOf(limit, 1 / (this.presence.fleetSize ?? Infinity));
  }

  /** Takes a slot while Redis is down. Redis is told when it is back. */
  seize(claim: Claim<Holder> | undefined): void {
    if (claim) claim.state = 'held';
  }

  release(claim: Claim<Holder>): void {
    const { state } = claim;
    claim.state = 'released';
    this.claims.delete(claim.id);
    if (state === 'unsent' || state === 'released') return;
    if (this.step !== 'reset') this.outbox.release(claim);
    this.sendSoon();
  }

  holders(): Holder[] {
    return Array.from(this.claims.values(), ({ holder }) => holder);
  }

  /** Renews the lease, and collects any slot that is free or whose message was lost. */
  readonly catchUp = (): void => {
    if (this.failingSince !== undefined) {
      if (this.redis.isDownAt(this.key)) return;
      this.isDown = false;
    } else if (this.isIdle) return;
    if (this.step !== 'reset') {
      this.step = 'renew';
      for (const claim of this.claims.values()) {
        if (claim.state === 'sent') this.outbox.report(claim.pool);
      }
    }
    this.send();
  };

  /** Work that is still running keeps its slots until the lease ends. */
  async close(): Promise<void> {
    this.isClosed = true;
    this.timer?.cancel();
    this.send();
    while (this.inFlight) await this.inFlight;
    this.leaveIfIdle();
    await (this.inFlight as Promise<void> | undefined);
  }

  /** Runs at each beat, so a lost key or a dead instance is found within moments. */
  private readonly check = (): void => {
    if (this.isClosed || this.claims.size + this.heldBack.size === 0) return;
    this.presence.stayBusy();
    if (this.failingSince !== undefined) return;
    this.outbox.check(this.presence.silent);
    for (const pool of this.heldBack.values()) this.outbox.report(pool);
    this.heldBack.clear();
    this.send();
  };

  private readonly sendSoon = coalesced(atEndOfTurn, () => {
    this.send();
  });

  private send(): void {
    this.keepTicking();
    if (this.inFlight || this.isDown) return;
    if (this.step === 'use' ? this.outbox.isEmpty : this.isIdle) return;
    this.inFlight = this.exchange().then((isAnswered) => {
      this.inFlight = undefined;
      if (!isAnswered) this.fail();
      else if (this.isClosed) this.send();
      else this.sendSoon();
    });
  }

  private async exchange(): Promise<boolean> {
    const { step, redis } = this;
    if (step === 'reset') this.restate();
    this.step = step === 'leave' ? 'reset' : 'use';
    const { batch, asked } = this.outbox.take(this.limitOf);
    const leaseMs = Math.floor(LEASE * this.stallTimeoutMs);
    const sentAt = redis.clock.now();
    let reply: SlotsReply;
    try {
      const args = [this.presence.id, step, leaseMs, this.channel, JSON.stringify(batch)];
      reply = (await redis.run(SLOTS_SCRIPT, [this.key], args)) as SlotsReply;
    } catch {
      // The connection has reported it.
      return false;
    }
    this.failingSince = undefined;
    if (typeof reply === 'string') this.startAfresh(reply);
    else {
      if (step !== 'use') this.leaseEndsAt = step === 'leave' ? 0 : sentAt + leaseMs;
      this.accept(reply, asked);
    }
    return true;
  }

  /** A lease that is gone before its time means that Redis has lost everybody's slots. */
  private startAfresh(loss: Loss): void {
    const now = this.redis.clock.now();
    this.step = 'reset';
    if (loss === 'lease' && now < this.leaseEndsAt && this.presence.fleetSize !== 1) {
      this.restatingUntil = now + RESTATING_MS;
    }
  }

  /** The slots of instances that Redis has not heard from since a fault are left free. */
  private readonly limitOf = (pool: ClaimPool): number => {
    const isRestating = this.redis.clock.now() < this.restatingUntil;
    const limit = isRestating ? 0 : portionOf(pool.limit, this.presence.portionBack);
    if (limit < pool.limit) this.heldBack.set(pool.key, pool);
    return limit;
  };

  private accept([granted, stamp]: Exclude<SlotsReply, Loss>, asked: Claim<Holder>[]): void {
    for (const claim of asked) if (claim.place.length === 1) claim.place += stamp;
    this.take(granted);
    if (this.step === 'reset') return;
    for (const claim of asked) {
      if (claim.state !== 'sent') continue;
      if (claim.place === '') {
        claim.state = 'unsent';
        this.release(claim);
      }
      this.listener.notGranted(claim.holder);
    }
  }

  private readonly hear = (message: string): void => {
    if (this.step === 'reset') return;
    for (const id of message.split(' ')) {
      const claim = this.claims.get(id);
      if (claim?.state === 'sent') this.outbox.collect(claim);
      else if (id === CATCH_UP) this.catchUp();
    }
    this.send();
  };

  private take(ids: string): void {
    if (!ids || this.step === 'reset') return;
    // After a freeze, the slots in an old reply may have gone to others since.
    if (this.redis.clock.now() >= this.leaseEndsAt) {
      this.step = 'reset';
      this.sendSoon();
      return;
    }
    for (const id of ids.split(' ')) {
      const claim = this.claims.get(id);
      if (claim?.state !== 'sent') continue;
      claim.state = 'held';
      claim.place = '';
      this.listener.granted(claim);
    }
  }

  /** New ids make any message about the old ones harmless. Waiters keep their places. */
  private restate(): void {
    const claims = [...this.claims.values()];
    this.claims = new Map();
    this.outbox.clear();
    for (const claim of claims) {
      this.claims.set((claim.id = this.newId()), claim);
      if (claim.state === 'held') this.outbox.keep(claim);
      else {
        claim.state = 'unsent';
        this.outbox.ask(claim);
      }
    }
  }

  private fail(): void {
    const { clock } = this.redis;
    this.errors++;
    this.step = 'reset';
    if (this.failingSince === undefined) {
      this.failingSince = clock.now();
      clock.setTimer(this.catchUp, 0);
      clock.setTimer(this.giveUp, GRACE_MS, !this.isClosed);
    } else this.giveUp();
  }

  private readonly giveUp = (): void => {
    // An attempt that is under way gives up by itself if it fails.
    if (this.failingSince === undefined || this.isDown || this.inFlight) return;
    if (this.redis.clock.now() - this.failingSince < GRACE_MS) return;
    this.isDown = true;
    this.outbox.clear();
    this.listener.storeFailed();
    for (const holder of this.holders()) this.listener.notGranted(holder);
  };

  /** The timer runs only while there is a lease or a claim, so an idle queue sends nothing. */
  private keepTicking(): void {
    if (this.timer || this.isClosed || this.isIdle) return;
    const renewMs = RENEW_EVERY * this.stallTimeoutMs;
    const delayMs = this.failingSince === undefined ? renewMs : Math.min(renewMs, RETRY_EVERY_MS);
    this.timer = this.redis.clock.setTimer(() => {
      this.timer = undefined;
      this.leaveIfIdle();
      this.catchUp();
      this.keepTicking();
    }, delayMs);
  }

  private leaveIfIdle(): void {
    if (this.claims.size > 0 || this.leaseEndsAt === 0 || this.inFlight) return;
    if (this.step === 'reset' || !this.outbox.isEmpty) return;
    this.step = 'leave';
    this.send();
  }

  private newId(): string {
    return (this.nextId++).toString(36);
  }
}
