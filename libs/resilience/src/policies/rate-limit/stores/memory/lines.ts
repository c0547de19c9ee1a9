import { LinkedList, type Linked } from '../../../../core/linked-list.js';
import { PRIORITIES } from '../../../../core/priority.js';
import { FRONT, type Turn } from '../../charge.js';

interface Place extends Linked<Place> {
  readonly ticket: number;
  readonly cost: number;
  readonly line: Line;
}

class Line extends LinkedList<Place> {
  permits = 0;
  /** The last place that was measured. Waiters ask in order, so the next search starts there. */
  known: { place: Place; ahead: number } | undefined;

  aheadOf(own: Place): number {
    const known = this.known && this.known.place.ticket <= own.ticket ? this.known : undefined;
    let ahead = known?.ahead ?? 0;
    for (let place = known?.place ?? this.first; place && place !== own; place = place.next) {
      ahead += place.cost;
    }
    this.known = { place: own, ahead };
    return ahead;
  }
}

/** Who waits for each key, by priority and then in order. Its twin in Redis is stores/redis/line.lua.ts. */
export class Lines {
  /** A line for each priority. */
  private readonly byKey = new Map<string, Line[]>();
  private readonly byTicket = new Map<number, Place>();
  private lastTicket = FRONT;

  /** The permits wanted by those before a turn, or before the place that it would get. */
  ahead(key: string, { localTicket, rank }: Turn): number {
    const lines = localTicket === FRONT || this.byKey.size === 0 ? undefined : this.byKey.get(key);
    if (!lines) return 0;
    const own = this.byTicket.get(localTicket);
    const before = lines.slice(0, own ? rank : rank + 1);
    return before.reduce((sum, { permits }) => sum + permits, own?.line.aheadOf(own) ?? 0);
  }

  /** Gives the ticket of a place at the back, unless the turn has one already. */
  join(key: string, { localTicket, rank }: Turn, cost: number): number {
    if (this.byTicket.has(localTicket)) return localTicket;
    const lines = this.byKey.get(key) ?? PRIORITIES.map(() => new Line());
    const line = lines[rank] as Line;
    const place = { ticket: ++this.lastTicket, cost, line, previous: undefined, next: undefined };
    line.push(place);
    line.permits += cost;
    this.byKey.set(key, lines);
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
    if (this.byKey.get(key)?.every(({ size }) => size === 0)) this.byKey.delete(key);
  }
}
