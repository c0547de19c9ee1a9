import type { PriorityLevel } from '../../common/priority.js';
import type { Placement } from '../queue.js';
import type { Ticket } from './ticket.js';
import { Tier } from './tier.js';

/** Every waiter of a queue. It says who is next and who gives way, each in constant time. */
export class WaitingRoom {
  size = 0;
  private readonly critical = new Tier();
  private readonly high = new Tier();
  private readonly normal = new Tier();
  private readonly low = new Tier();
  private readonly tiers = [this.critical, this.high, this.normal, this.low];

  /** Notes a call that found no free slot, whether or not it gets a place. */
  noteDemand({ priority }: Placement): void {
    // A critical tier never sees a backlog, so it is never shed.
    if (priority !== 'critical') this.tierOf(priority).backlog.arrived();
  }

  add(ticket: Ticket, now: number, inFront = false): void {
    this.tierOf(ticket.placement.priority).add(ticket, now, inFront);
    this.size++;
  }

  /** Does nothing if the ticket is not here. */
  remove(ticket: Ticket): void {
    if (!ticket.lane) return;
    this.tierOf(ticket.placement.priority).remove(ticket, ticket.lane);
    this.size--;
  }

  /** The tier that is served next. */
  highestTier(): Tier | undefined {
    for (const tier of this.tiers) if (!tier.isEmpty) return tier;
    return undefined;
  }

  /** Who gives way to a newcomer when the room is full; `undefined` if the newcomer must. */
  victimFor({ priority, tenant }: Placement, dropOldest: boolean): Ticket | undefined {
    const own = this.tierOf(priority);
    const lowest = this.tiers.findLast((tier) => tier === own || !tier.isEmpty);
    const largest = lowest?.largestLane();
    if (!largest) return undefined;
    if (lowest !== own) return dropOldest ? largest.first : largest.last;
    const ownLane = own.laneOf(tenant);
    const lead = largest.size - (ownLane?.size ?? 0);
    if (dropOldest) return lead > 0 ? largest.first : ownLane?.first;
    // With a lead of one, giving way would only make the newcomer's tenant the largest.
    return lead > 1 ? largest.last : undefined;
  }

  *oldestOfEachLane(): Iterable<Ticket> {
    for (const tier of this.tiers) yield* tier.oldestOfEachLane();
  }

  private tierOf(priority: PriorityLevel): Tier {
    return priority === 'normal' ? this.normal : this[priority];
  }
}
