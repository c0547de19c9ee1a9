import { LinkedList, type Linked } from '../../../core/linked-list.js';
import type { Placement } from '../queue.js';
import { BacklogWatch } from './backlog-watch.js';
import { SizeRanking } from './size-ranking.js';

const STALE_AFTER_RUNS = 2;
const STALE_SHARE_OF_PATIENCE = 0.1;
const SHORTEST_STALE_AFTER_MS = 20;
/** A turn that takes this many times the stale age to come round means too many tenants. */
const LONGEST_TURN = 5;

export interface Waiter<W extends Waiter<W>> extends Linked<W> {
  readonly placement: Placement;
  readonly arrivedAt: number;
  /** Whether no newer call may pass it, however long the backlog stands. */
  readonly inOrder: boolean;
  /** Set while it stands in line. */
  line: TenantQueue<W> | undefined;
}

/** One tenant's waiters of one priority, oldest first. */
export class TenantQueue<W extends Waiter<W>> extends LinkedList<W> {
  /** Its neighbours in the order of turns. */
  previous: TenantQueue<W> | undefined;
  next: TenantQueue<W> | undefined;
  /** Its position in the `SizeRanking`. */
  rank = 0;
  /** How many of its waiters are `inOrder`. */
  inOrder = 0;
  hadTurn = false;

  constructor(
    readonly tenant: string,
    /** Since when it has waited for its turn. */
    public waitingSince: number,
  ) {
    super();
  }
}

/** The waiters of one rank: a line for each tenant, served in turn. */
export class PriorityQueue<W extends Waiter<W>> {
  size = 0;
  readonly backlog = new BacklogWatch();
  private readonly lines = new Map<string, TenantQueue<W>>();
  private readonly turns = new LinkedList<TenantQueue<W>>();
  private readonly ranking: SizeRanking<TenantQueue<W>> | undefined;

  constructor(
    readonly rank: number,
    hasTenants: boolean,
  ) {
    if (hasTenants) this.ranking = new SizeRanking();
  }

  get isEmpty(): boolean {
    return this.turns.size === 0;
  }

  add(waiter: W, now: number, inFront: boolean): void {
    const line = this.lineOf(waiter.placement.tenant) ?? this.open(waiter.placement.tenant, now);
    if (inFront) line.unshift(waiter);
    else line.push(waiter);
    waiter.line = line;
    this.size++;
    if (waiter.inOrder) line.inOrder++;
    this.ranking?.grew(line);
  }

  remove(waiter: W, line: TenantQueue<W>): void {
    line.remove(waiter);
    waiter.line = undefined;
    this.size--;
    if (waiter.inOrder) line.inOrder--;
    this.ranking?.shrank(line);
    if (line.size > 0) return;
    this.turns.remove(line);
    this.lines.delete(line.tenant);
    if (this.isEmpty) this.backlog.emptied();
  }

  /**
   * The waiter whose turn it is, which the caller must then remove. Under a standing backlog the
   * oldest have probably given up, so the newest goes first.
   */
  takeTurn(now: number, meanRunMs: number): W | undefined {
    const { turns } = this;
    let line = turns.first;
    if (!line) return undefined;
    const staleAfterMs = this.backlog.isStanding(now, meanRunMs)
      ? Math.max(
          SHORTEST_STALE_AFTER_MS,
          Math.min(STALE_AFTER_RUNS * meanRunMs, STALE_SHARE_OF_PATIENCE * this.backlog.patienceMs),
        )
      : Infinity;
    this.backlog.served();
    const isCrowded = now - line.waitingSince > LONGEST_TURN * staleAfterMs && line.inOrder === 0;
    if (isCrowded && turns.last?.inOrder === 0 && !turns.last.hadTurn) line = turns.last;
    if (line.next) {
      turns.remove(line);
      turns.push(line);
    }
    line.waitingSince = now;
    line.hadTurn = true;
    const { first, last } = line;
    if (!first || !last || line.inOrder > 0) return first;
    // Under deadlines the newest has the most time left, however little newer it is.
    if (staleAfterMs < Infinity && first.placement.step !== undefined) return last;
    // Age is measured within the tenant, so its burst keeps its order during another's flood.
    return last.arrivedAt - first.arrivedAt > staleAfterMs ? last : first;
  }

  /** Of the longest lines, the one whose turn is next if it is among them. */
  longestLine(): TenantQueue<W> | undefined {
    const longest = this.ranking?.largest ?? this.turns.first;
    return this.turns.first?.size === longest?.size ? this.turns.first : longest;
  }

  lineOf(tenant: string): TenantQueue<W> | undefined {
    const { last } = this.turns;
    return last?.tenant === tenant ? last : this.lines.get(tenant);
  }

  *oldestOfEachLine(): Iterable<W> {
    for (const { first } of this.lines.values()) if (first) yield first;
  }

  private open(tenant: string, now: number): TenantQueue<W> {
    const line = new TenantQueue<W>(tenant, now);
    this.lines.set(tenant, line);
    this.turns.push(line);
    return line;
  }
}
