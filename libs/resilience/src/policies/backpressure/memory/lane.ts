import { LinkedList } from '../../../core/linked-list.js';
import type { Ticket } from './ticket.js';

/** One tenant's waiters of one priority, oldest first. */
export class Lane extends LinkedList<Ticket> {
  /** Its neighbours in the order of turns. */
  previous: Lane | undefined;
  next: Lane | undefined;
  /** Its position in the `SizeRanking`. */
  rank = 0;
  /** Whether it has lost stale waiters, so that its order is broken anyway. */
  flooded = false;

  constructor(
    readonly tenant: string,
    /** Since when it has waited for its turn. */
    public waitingSince: number,
  ) {
    super();
  }
}
