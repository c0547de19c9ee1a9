import { AsyncResource } from 'node:async_hooks';
import type { Cancellation } from '../../../core/calls/cancellation.js';
import { WITHDRAWN } from '../../../core/calls/cancellation.js';
import type { Environment } from '../../../core/environment.js';
import { OverloadedError, type OverloadCode } from '../../../core/errors.js';
import { IdleWaiters } from '../../../core/idle-waiters.js';
import type { PolicyIdentity } from '../../../core/policy.js';
import type { QueueSettings } from '../backpressure.settings.js';
import { drainTimeMs } from '../drain-rate.js';
import { putBackMs } from '../../../jobs/job-run.js';
import { newQueueCounts, outcomeOfError } from '../outcome.js';
import { PutBackJobs } from './put-back-jobs.js';
import { Slots, type SlotListener } from './slots.js';
import type { Ticket } from './ticket.js';
import { WaitLimit } from './wait-limit.js';
import { WaitingRoom } from './waiting-room.js';

/** Takes each ticket from its arrival to its one outcome. */
export class Scheduler implements SlotListener {
  readonly counts = newQueueCounts();
  readonly slots: Slots;
  readonly idle = new IdleWaiters(this);
  private readonly room: WaitingRoom;
  private readonly putBack: PutBackJobs;
  private readonly waitLimit: WaitLimit;
  private closed = false;

  constructor(
    private readonly identity: PolicyIdentity,
    private readonly settings: QueueSettings,
    private readonly context: Environment,
  ) {
    const { clock } = context;
    this.room = new WaitingRoom(settings.fairBy !== undefined);
    this.slots = new Slots(settings.concurrency, clock, this);
    this.putBack = new PutBackJobs(clock, (tickets) => {
      this.rejoin(tickets);
    });
    this.waitLimit = new WaitLimit(
      clock,
      settings,
      () => this.room.waiters(),
      (ticket) => {
        this.evict(ticket, 'queue_timeout');
      },
    );
  }

  get waiting(): number {
    return this.room.size + this.putBack.size;
  }

  get busy(): boolean {
    return this.slots.running + this.waiting > 0;
  }

  /** The waiters among which the oldest is found. */
  longestWaiters(): Ticket[] {
    return [...this.room.oldestOfEachLane(), ...this.putBack.tickets()];
  }

  /** Starts or queues the ticket, or else returns its refusal and leaves it unsettled. */
  admit(ticket: Ticket): OverloadedError | undefined {
    if (this.closed) return this.refuse('shutting_down');
    const { room, slots, settings } = this;
    const hasSlot = slots.running < slots.limit && room.size === 0;
    if (!hasSlot) room.noteDemand(ticket.placement);
    // A job may come back from a free slot, so it needs a place while others are coming back.
    const needsPlace = !hasSlot || (ticket.isJob && this.putBack.size > 0);
    let victim: Ticket | undefined;
    if (needsPlace && this.waiting >= settings.maxDepth + settings.maxDeferred) {
      victim = room.victimFor(ticket.placement, settings.overflow === 'drop-oldest');
      if (!victim) return this.refuse('queue_full');
    }

    const now = (ticket.arrivedAt = this.context.clock.now());
    if (!hasSlot || ticket.isJob) ticket.context = new AsyncResource('BreakwaterQueue');
    if (hasSlot) slots.start(ticket, now);
    else this.seat(ticket, now);
    if (victim) this.evict(victim, 'dropped');
    return undefined;
  }

  close(): void {
    this.closed = true;
    for (const ticket of [...this.room.waiters(), ...this.putBack.takeAll()]) {
      this.evict(ticket, 'shutting_down');
    }
  }

  completed(ticket: Ticket, value: unknown): void {
    this.counts.completed++;
    ticket.resolve(value);
  }

  rejected(ticket: Ticket, error: unknown): void {
    const delayMs = ticket.isJob ? putBackMs(error) : undefined;
    if (delayMs === undefined) {
      if (error !== WITHDRAWN) this.counts[outcomeOfError(ticket.call, error)]++;
      ticket.reject(error);
    } else if (this.closed) this.evict(ticket, 'shutting_down');
    else {
      const waitLeftMs = this.waitLimit.dueAt(ticket) - this.context.clock.now();
      this.putBack.add(ticket, Math.min(delayMs, waitLeftMs));
    }
  }

  freed(now: number): void {
    const { room, slots } = this;
    while (slots.running < slots.limit) {
      const tier = room.highestTier();
      const stale = tier?.stale(now, slots.drainRate.meanRunMs);
      const ticket = stale ?? tier?.takeTurn(now, slots.drainRate.meanRunMs);
      if (!ticket) break;
      // The wait limit's timer is late whenever the event loop is.
      if (stale || this.waitLimit.dueAt(ticket) <= now) {
        this.evict(ticket, 'queue_timeout');
      } else {
        room.remove(ticket);
        ticket.context?.runInAsyncScope(slots.start, undefined, ticket, now);
      }
    }
    this.idle.check();
  }

  private seat(ticket: Ticket, now: number): void {
    this.room.add(ticket, now);
    this.waitLimit.watch(ticket);
    this.leaveOnCancel(ticket, ticket.call.cancellation);
  }

  private leaveOnCancel(ticket: Ticket, cancellation: Cancellation): void {
    cancellation.onCancel((reason) => {
      if (!ticket.lane) return;
      this.room.remove(ticket);
      this.counts.cancelled++;
      ticket.reject(reason);
    });
  }

  /** Jobs that were put back are older than any waiter, so they go in front. */
  private rejoin(tickets: Ticket[]): void {
    const now = this.context.clock.now();
    for (const ticket of tickets.sort((a, b) => a.arrivedAt - b.arrivedAt).reverse()) {
      this.room.add(ticket, now, true);
    }
    this.freed(now);
    if (this.settings.jobMaxWaitMs !== undefined) this.waitLimit.relist();
  }

  private evict(ticket: Ticket, code: 'dropped' | 'queue_timeout' | 'shutting_down'): void {
    this.room.remove(ticket);
    this.counts[code === 'queue_timeout' ? 'expired' : 'dropped']++;
    ticket.reject(this.refusal(code));
    this.idle.check();
  }

  private refuse(code: OverloadCode): OverloadedError {
    this.counts.refused++;
    return this.refusal(code);
  }

  private refusal(code: OverloadCode): OverloadedError {
    const { limit, drainRate } = this.slots;
    const retryAfterMs = this.closed ? 0 : drainTimeMs(this.waiting, limit, drainRate.meanRunMs);
    this.context.events.refused(this.identity.name, code);
    return new OverloadedError(code, this.identity.publicName, retryAfterMs);
  }
}
