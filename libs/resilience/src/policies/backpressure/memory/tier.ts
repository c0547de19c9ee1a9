import { LinkedList } from '../../../core/linked-list.js';
import { BacklogWatch } from './backlog-watch.js';
import { Lane } from './lane.js';
import { SizeRanking } from './size-ranking.js';
import type { Ticket } from './ticket.js';

const STALE_AFTER_RUNS = 2;
const SHORTEST_STALE_AFTER_MS = 20;
/** A turn that takes this many times the stale age to come round means too many tenants. */
const LONGEST_TURN = 5;

/** The waiters of one priority: a lane for each tenant, served in turn. */
export class Tier {
  readonly backlog = new BacklogWatch();
  private readonly lanes = new Map<string, Lane>();
  private readonly turns = new LinkedList<Lane>();
  private readonly ranking: SizeRanking<Lane> | undefined;

  constructor(hasTenants: boolean) {
    if (hasTenants) this.ranking = new SizeRanking();
  }

  get isEmpty(): boolean {
    return this.turns.size === 0;
  }

  add(ticket: Ticket, now: number, inFront: boolean): void {
    const lane = this.laneOf(ticket.placement.tenant) ?? this.open(ticket.placement.tenant, now);
    if (inFront) lane.unshift(ticket);
    else lane.push(ticket);
    ticket.lane = lane;
    this.ranking?.grew(lane);
  }

  remove(ticket: Ticket, lane: Lane): void {
    lane.remove(ticket);
    ticket.lane = undefined;
    this.ranking?.shrank(lane);
    if (lane.size > 0) return;
    this.turns.remove(lane);
    this.lanes.delete(lane.tenant);
    if (this.isEmpty) this.backlog.emptied();
  }

  /** A waiter to shed before the next one starts. There is none without a standing backlog. */
  stale(now: number, meanRunMs: number): Ticket | undefined {
    const lane = this.turns.first;
    if (!lane?.first || !lane.last || !this.backlog.isStanding(now, meanRunMs)) return undefined;
    const staleAfterMs = Math.max(SHORTEST_STALE_AFTER_MS, STALE_AFTER_RUNS * meanRunMs);
    // Age is measured against the tenant's own newest call, so its burst outlives another's flood.
    const crowded = now - lane.waitingSince > LONGEST_TURN * staleAfterMs;
    const ageMs = (crowded ? now : lane.last.arrivedAt) - lane.first.arrivedAt;
    if (lane.first.isJob || ageMs <= staleAfterMs) return undefined;
    lane.flooded = true;
    this.backlog.stillStanding(now, meanRunMs);
    return lane.first;
  }

  /** The waiter whose turn it is, which the caller must then remove. */
  takeTurn(now: number, meanRunMs: number): Ticket | undefined {
    const lane = this.turns.first;
    if (!lane) return undefined;
    if (lane.next) {
      this.turns.remove(lane);
      this.turns.push(lane);
    }
    lane.waitingSince = now;
    this.backlog.served();
    lane.flooded &&= this.backlog.isStanding(now, meanRunMs);
    return lane.flooded && !lane.first?.isJob ? lane.last : lane.first;
  }

  /** Of the largest lanes, the one whose turn is next if it is among them. */
  largestLane(): Lane | undefined {
    const largest = this.ranking?.largest ?? this.turns.first;
    return this.turns.first?.size === largest?.size ? this.turns.first : largest;
  }

  laneOf(tenant: string): Lane | undefined {
    const { last } = this.turns;
    return last?.tenant === tenant ? last : this.lanes.get(tenant);
  }

  *oldestOfEachLane(): Iterable<Ticket> {
    for (const { first } of this.lanes.values()) if (first) yield first;
  }

  private open(tenant: string, now: number): Lane {
    const lane = new Lane(tenant, now);
    this.lanes.set(tenant, lane);
    this.turns.push(lane);
    return lane;
  }
}
