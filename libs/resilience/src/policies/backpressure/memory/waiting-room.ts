import type { PriorityLevel } from '../../../core/priority.js';
import type { Placement } from '../queue.js';
import type { Ticket } from './ticket.js';
import { Tier } from './tier.js';

const isOccupied = (tier: Tier): boolean => !tier.isEmpty;

/** Every waiter of a queue. It says who is next and who gives way, each in constant time. */
export class WaitingRoom {
  size = 0;
  private readonly byPriority: Record<PriorityLevel, Tier>;
  /** From the highest. */
  private readonly tiers: Tier[];

  constructor(hasTenants: boolean) {
    const tier = (): Tier => new Tier(hasTenants);
    this.byPriority = { critical: tier(), high: tier(), normal: tier(), low: tier() };
    this.tiers = Object.values(this.byPriority);
  }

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
    return this.size > 0 ? this.tiers.find(isOccupied) : undefined;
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

  *waiters(): Iterable<Ticket> {
    for (const oldest of this.oldestOfEachLane()) {
      for (let ticket: Ticket | undefined = oldest; ticket; ticket = ticket.next) yield ticket;
    }
  }

  private tierOf(priority: PriorityLevel): Tier {
    return priority === 'normal' ? this.byPriority.normal : this.byPriority[priority];
  }
}
