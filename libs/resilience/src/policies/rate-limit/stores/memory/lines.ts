import { LinkedList, type Linked } from '../../../../core/linked-list.js';
import { FRONT } from '../../charge.js';

interface Place extends Linked<Place> {
  readonly ticket: number;
  readonly cost: number;
  readonly line: Line;
}

class Line extends LinkedList<Place> {
  permits = 0;
  /** The last place that was measured. Waiters ask in order, so the next search starts there. */
  known: { place: Place; ahead: number } | undefined;
}

/** Who waits for each key, in order. Its twin in Redis is stores/redis/line.lua.ts. */
export class Lines {
  private readonly byKey = new Map<string, Line>();
  private readonly byTicket = new Map<number, Place>();
  private lastTicket = FRONT;

  /** The permits wanted by those before a ticket, or by all for one that has no place. */
  ahead(key: string, ticket: number): number {
    if (ticket === FRONT || this.byKey.size === 0) return 0;
    const own = this.byTicket.get(ticket);
    if (!own) return this.byKey.get(key)?.permits ?? 0;
    const { line } = own;
    const known = line.known && line.known.place.ticket <= ticket ? line.known : undefined;
    let ahead = known?.ahead ?? 0;
    for (let place = known?.place ?? line.first; place && place !== own; place = place.next) {
      ahead += place.cost;
    }
    line.known = { place: own, ahead };
    return ahead;
  }

  /** Gives the ticket of a place at the back, unless `ticket` has one already. */
  join(key: string, ticket: number, cost: number): number {
    if (this.byTicket.has(ticket)) return ticket;
    const line = this.byKey.get(key) ?? new Line();
    const place = { ticket: ++this.lastTicket, cost, line, previous: undefined, next: undefined };
    line.push(place);
    line.permits += cost;
    this.byKey.set(key, line);
    this.byTicket.set(place.ticket, place);
    return place.ticket;
  }

  leave(key: string, ticket: number): void {
    const place = this.byTicket.get(ticket);
    if (!place) return;
    const { line } = place;
    this.byTicket.delete(ticket);
    line.remove(place);
    line.permits -= place.cost;
    line.known = undefined;
    if (line.size === 0) this.byKey.delete(key);
  }
}
