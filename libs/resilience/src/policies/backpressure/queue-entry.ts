import type { AsyncResource } from 'node:async_hooks';
import type { Call, Invoke } from '../../core/calls/call.js';
import type { Completion } from '../../core/calls/completion.js';
import type { LinkedList } from '../../core/linked-list.js';
import type { Placement } from './queue.js';
import type { Claim } from './shared/shared-slots.js';
import type { TenantQueue, Waiter } from './waiting/priority-queue.js';
import type { WaitingRoom } from './waiting/waiting-room.js';

/** Why an admitted call leaves without running. */
export type Eviction = 'dropped' | 'queue_timeout' | 'shutting_down' | 'store_unavailable';

export interface EntryCompletion extends Completion {
  reject(error: unknown, eviction?: Eviction): void;
}

/** One key's slots and waiters. It lasts only as long as it has entries. */
export class SlotPool {
  running = 0;
  entries = 0;
  /** Entries that wait for Redis to say whether a slot is free. */
  asking = 0;
  putBack = 0;
  /** How many of those in the room are `unattended`. */
  unattended = 0;
  room: WaitingRoom<QueueEntry> | undefined = undefined;

  constructor(
    readonly key: string,
    public limit: number,
  ) {}

  /** What counts against `maxDepth`. */
  get depth(): number {
    return (this.room?.size ?? 0) + this.putBack;
  }
}

/** One call's stay in an in-process queue. While it runs, calls inside it can borrow its slot. */
export class QueueEntry implements Waiter<QueueEntry> {
  /** What it waits for, if it does. */
  awaits: 'redis' | 'slot' | 'loan' | 'time' | undefined = undefined;
  pool!: SlotPool;
  arrivedAt = 0;
  inOrder = false;
  onCancel: ((entry: QueueEntry, reason: unknown) => void) | undefined = undefined;
  /** The caller's async context. Taken only if the call may not start at once. */
  context: AsyncResource | undefined = undefined;
  line: TenantQueue<QueueEntry> | undefined = undefined;
  previous: QueueEntry | undefined = undefined;
  next: QueueEntry | undefined = undefined;
  /** Its slot in Redis, or its place in line there. */
  claim: Claim<QueueEntry> | undefined = undefined;
  /** The call whose slot it has, or waits to have. */
  lender: QueueEntry | undefined = undefined;
  borrower: QueueEntry | undefined = undefined;
  nextBorrowers: LinkedList<QueueEntry> | undefined = undefined;
  outlivedLender = false;

  constructor(
    readonly call: Call,
    readonly done: EntryCompletion,
    readonly run: Invoke,
    readonly placement: Placement,
    /** Nobody could be told of a refusal, so it waits past `maxDepth`. */
    readonly unattended: boolean,
    /** Set on an accepted job, which hears when it has a slot or a place. */
    readonly job?: { admitted(): void },
  ) {}

  /** As a follower of its call's cancellation. */
  cancel(reason: unknown): void {
    this.onCancel?.(this, reason);
  }
}
