import type { AsyncResource } from 'node:async_hooks';
import type { Call, Invoke } from '../../../core/calls/call.js';
import type { Placement } from '../queue.js';
import type { Lane } from './lane.js';

/** One call's stay in an in-process queue. */
export class Ticket {
  arrivedAt = 0;
  /** One of these two is called, once, if the ticket was admitted. */
  resolve!: (value: unknown) => void;
  reject!: (error: unknown) => void;
  /** The caller's async context. Taken only if the call may not start at once. */
  context: AsyncResource | undefined;
  /** Set while it stands in line, like the two links. */
  lane: Lane | undefined;
  previous: Ticket | undefined;
  next: Ticket | undefined;

  constructor(
    public call: Call,
    readonly run: Invoke,
    readonly placement: Placement,
    /** An accepted job, for which no caller is waiting. */
    readonly isJob: boolean,
  ) {}
}
