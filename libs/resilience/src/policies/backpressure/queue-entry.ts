import type { Call, Hold } from '../../core/calls/call.js';
import type { LinkedList } from '../../core/linked-list.js';
import type { Deferred } from '../../core/promises.js';
import type { Booking } from '../../core/timetable.js';
import type { Placement } from './queue.js';
import type { Claim } from './shared/shared-slots.js';
import type { TenantQueue, Waiter } from './waiting/priority-queue.js';
import type { WaitingRoom } from './waiting/waiting-room.js';

/** Why an admitted call leaves without running. */
export type Eviction = 'dropped' | 'queue_timeout' | 'shutting_down' | 'store_unavailable';

/** One key's slots and waiters. It lasts only as long as it has entries. */
export class SlotPool {
  running = 0;
  entries = 0;
  /** Entries that wait for Redis to say whether a slot is free. */
  asking = 0;
  /** Jobs that wait for their time, in all and for each tenant. */
  delayed = 0;
  readonly delayedOf = new Map<string, number>();
  /** How many of those in the room are `unattended`. */
  unattended = 0;
  room: WaitingRoom<QueueEntry> | undefined = undefined;

  constructor(
    readonly key: string,
    public limit: number,
  ) {}

  /** What counts against `maxDepth`. */
  get depth(): number {
    return (this.room?.size ?? 0) + this.delayed;
  }

  countDelayed(tenant: string, change: number): void {
    const count = (this.delayedOf.get(tenant) ?? 0) + change;
    if (count > 0) this.delayedOf.set(tenant, count);
    else this.delayedOf.delete(tenant);
    this.delayed += change;
  }
}

/** What the queue needs to know of an accepted job. */
export interface EntryJob {
  /** When its `maxWait` began. It is `Infinity` once its method has run. */
  readonly waitsSince: number;
  /** It was put back by an open circuit, which a closing app does not wait for. */
  readonly awaitsCircuit?: boolean;
  /** It has a slot or a place. */
  admitted(): void;
}

/** One call's stay in an in-process queue. While it runs, calls inside it can borrow its slot. */
export class QueueEntry implements Waiter<QueueEntry> {
  /** What it waits for, if it does. */
  awaits: 'redis' | 'slot' | 'loan' | 'time' | undefined = undefined;
  pool!: SlotPool;
  arrivedAt = 0;
  inOrder = false;
  /** Settles when it gets a slot or is turned away. It is made only for an entry that waits. */
  turn: Deferred | undefined = undefined;
  deadline: Booking<QueueEntry> | undefined = undefined;
  eviction: Eviction | undefined = undefined;
  hasSlot = false;
  /** Set once it has given a borrowed slot back in the middle of its stream. */
  hasBegun = false;
  /** What the calls around it hold. */
  readonly outerHolds: Hold | undefined;
  startedAt = 0;
  /** How many ran when it started. */
  inFlight = 0;
  /** The time that its request had left when it came. */
  readonly budgetMs: number;
  /** Set on a job's run that ended only to be tried again, and so counts as nothing. */
  isPutBack = false;
  /** Set on a job's next run while the later jobs of its key must wait for it. */
  keepsTurn = false;
  line: TenantQueue<QueueEntry> | undefined = undefined;
  previous: QueueEntry | undefined = undefined;
  next: QueueEntry | undefined = undefined;
  /** Its slot in Redis, or its place in line there. */
  claim: Claim<QueueEntry> | undefined = undefined;
  /** The call whose slot it has, or waits to have. */
  lender: QueueEntry | undefined = undefined;
  borrower: QueueEntry | undefined = undefined;
  nextBorrowers: LinkedList<QueueEntry> | undefined = undefined;
  /** The methods that have had its slot, from the first lender down to its own. */
  lineage: readonly object[];
  /** Set on a recursive call, whose caller may be waiting for it in the very slot that it needs. */
  caller: QueueEntry | undefined = undefined;
  /** How many Observables have gone on without the slot that it lent them. */
  feeds = 0;

  constructor(
    readonly call: Call,
    readonly method: object,
    readonly placement: Placement,
    /** Nobody could be told of a refusal, so it waits past `maxDepth`. */
    public unattended: boolean,
    readonly job?: EntryJob,
  ) {
    this.outerHolds = call.holds;
    this.lineage = [method];
    this.budgetMs = Math.max(1, call.deadline?.remainingMs ?? Infinity);
  }

  /** Admission judges by how long its requests take, so a queue must not hide that by passing them over. */
  get isAdmitted(): boolean {
    return this.call.progress?.isAdmitted === true;
  }

  /** Whether it waited for longer than it has run. */
  hasMostlyWaited(now: number): boolean {
    return this.startedAt - this.arrivedAt > now - this.startedAt;
  }
}
