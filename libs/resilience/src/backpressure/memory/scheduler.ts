import { AsyncResource } from 'node:async_hooks';
import { RESTART_AS_STREAM } from '../../common/call.js';
import { DeadlineList } from '../../common/deadline-list.js';
import { OverloadedError, type OverloadCode } from '../../common/errors.js';
import type { FeatureContext, PolicyIdentity } from '../../common/policy.js';
import type { QueueSettings } from '../backpressure.settings.js';
import { drainTimeMs } from '../drain-rate.js';
import { putBackMs } from '../job-support.js';
import { newQueueCounts, outcomeOfError } from '../outcome.js';
import { PutBackJobs } from './put-back-jobs.js';
import { Slots, type SlotListener } from './slots.js';
import type { Ticket } from './ticket.js';
import { WaitingRoom } from './waiting-room.js';

/** Takes each ticket from its arrival to its one outcome. */
export class Scheduler implements SlotListener {
  readonly counts = newQueueCounts();
  readonly slots: Slots;
  private readonly room = new WaitingRoom();
  private readonly putBack: PutBackJobs;
  private readonly deadlines: DeadlineList<Ticket> | undefined;
  private idleListeners: (() => void)[] | undefined;
  private closed = false;

  constructor(
    private readonly identity: PolicyIdentity,
    private readonly settings: QueueSettings,
    private readonly context: FeatureContext,
  ) {
    const { clock } = context;
    this.slots = new Slots(settings.concurrency, clock, this);
    this.putBack = new PutBackJobs(clock, (tickets) => {
      this.rejoin(tickets);
    });
    if (settings.maxWaitMs === undefined) return;
    this.deadlines = new DeadlineList(clock, settings.maxWaitMs, (ticket) => {
      if (ticket.lane || this.putBack.remove(ticket)) this.evict(ticket, 'queue_timeout');
    });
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
    if (!hasSlot || ticket.isJob) this.prepareToWait(ticket);
    if (hasSlot) slots.start(ticket, now);
    else room.add(ticket, now);
    if (victim) this.evict(victim, 'dropped');
    return undefined;
  }

  whenIdle(): Promise<void> {
    if (!this.busy) return Promise.resolve();
    return new Promise((resolve) => (this.idleListeners ??= []).push(resolve));
  }

  close(): void {
    this.closed = true;
    while (this.waiting > 0) {
      for (const ticket of this.longestWaiters()) {
        if (ticket.lane || this.putBack.remove(ticket)) this.evict(ticket, 'shutting_down');
      }
    }
  }

  completed(ticket: Ticket, value: unknown): void {
    this.clearDeadline(ticket);
    this.counts.completed++;
    ticket.resolve(value);
  }

  rejected(ticket: Ticket, error: unknown): void {
    const delayMs = ticket.isJob ? putBackMs(error) : undefined;
    if (delayMs === undefined) {
      this.clearDeadline(ticket);
      if (error !== RESTART_AS_STREAM) this.counts[outcomeOfError(ticket.call, error)]++;
      ticket.reject(error);
    } else if (this.closed) this.evict(ticket, 'shutting_down');
    else if (ticket.deadline?.pending === false) this.evict(ticket, 'queue_timeout');
    else this.putBack.add(ticket, delayMs);
  }

  freed(now: number): void {
    const { room, slots } = this;
    while (slots.running < slots.limit) {
      const tier = room.highestTier();
      const stale = tier?.stale(now, slots.drainRate.meanRunMs);
      const ticket = stale ?? tier?.takeTurn(now, slots.drainRate.meanRunMs);
      if (!ticket) break;
      // The deadline's timer is late whenever the event loop is.
      if (stale || (ticket.deadline && ticket.deadline.dueAt <= now)) {
        this.evict(ticket, 'queue_timeout');
      } else {
        room.remove(ticket);
        if (!ticket.isJob) this.clearDeadline(ticket);
        ticket.context?.runInAsyncScope(this.startInSlot, undefined, ticket, now);
      }
    }
    this.reportIfIdle();
  }

  private readonly startInSlot = (ticket: Ticket, now: number): void => {
    this.slots.start(ticket, now);
  };

  private prepareToWait(ticket: Ticket): void {
    ticket.context = new AsyncResource('BreakwaterQueue');
    if (!ticket.isJob || this.settings.jobMaxWaitMs !== undefined) {
      ticket.deadline = this.deadlines?.add(ticket, ticket.arrivedAt);
    }
    ticket.call.cancellation?.onCancel((reason) => {
      if (!ticket.lane) return;
      this.room.remove(ticket);
      this.clearDeadline(ticket);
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
  }

  private evict(ticket: Ticket, code: 'dropped' | 'queue_timeout' | 'shutting_down'): void {
    this.room.remove(ticket);
    this.clearDeadline(ticket);
    this.counts[code === 'queue_timeout' ? 'expired' : 'dropped']++;
    ticket.reject(this.refusal(code));
    this.reportIfIdle();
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

  private clearDeadline({ deadline }: Ticket): void {
    if (deadline) this.deadlines?.remove(deadline);
  }

  private reportIfIdle(): void {
    if (!this.idleListeners || this.busy) return;
    for (const listener of this.idleListeners) listener();
    this.idleListeners = undefined;
  }
}
