import { PRIORITIES } from '../../../core/priority.js';
import { LAST_STEP, type Placement } from '../queue.js';
import { PriorityQueue, type Waiter } from './priority-queue.js';

/** From 0, which is served first: by priority, and then the requests that are furthest along. */
function rankOf({ priority, step = 0 }: Placement): number {
  return PRIORITIES.indexOf(priority) * (LAST_STEP + 1) + LAST_STEP - step;
}

/** The waiters for one key's slots. It says who is next and who gives way, in constant time. */
export class WaitingRoom<W extends Waiter<W>> {
  size = 0;
  /** For each rank that has had a waiter, from the highest. */
  private readonly queues: PriorityQueue<W>[] = [];

  constructor(private readonly hasTenants: boolean) {}

  /** Notes a call that found no free slot, whether or not it gets a place. */
  noteDemand(placement: Placement): void {
    this.queueOf(placement).backlog.arrived();
  }

  noteOverdue(placement: Placement, now: number): void {
    this.queueOf(placement).backlog.overdue(now);
  }

  noteGiveUp({ placement, arrivedAt }: W, now: number): void {
    this.queueOf(placement).backlog.gaveUp(now - arrivedAt, now);
  }

  add(waiter: W, now: number, inFront: boolean): void {
    this.queueOf(waiter.placement).add(waiter, now, inFront);
    this.size++;
  }

  /** Does nothing if the waiter is not here. */
  remove(waiter: W): void {
    if (!waiter.line) return;
    this.queueOf(waiter.placement).remove(waiter, waiter.line);
    this.size--;
  }

  /** The waiter to start next, which the caller must then remove. */
  takeTurn(now: number, meanRunMs: number): W | undefined {
    for (const queue of this.queues) if (!queue.isEmpty) return queue.takeTurn(now, meanRunMs);
    return undefined;
  }

  /** Who gives way to a newcomer when the room is full; `undefined` if the newcomer must. */
  victimFor(placement: Placement, dropOldest: boolean): W | undefined {
    const own = this.queueOf(placement);
    const lowest = this.queues.findLast((queue) => queue === own || !queue.isEmpty);
    const longest = lowest?.longestLine();
    if (!longest) return undefined;
    if (lowest !== own) return dropOldest ? longest.first : longest.last;
    const ownLine = own.lineOf(placement.tenant);
    const lead = longest.size - (ownLine?.size ?? 0);
    if (dropOldest) return lead > 0 ? longest.first : ownLine?.first;
    // With a lead of one, giving way would only make the newcomer's tenant the largest.
    return lead > 1 ? longest.last : undefined;
  }

  /** How many would be served before a newcomer, if all were served in order. */
  aheadOf(placement: Placement): number {
    const rank = rankOf(placement);
    return this.queues.reduce((sum, queue) => sum + (queue.rank <= rank ? queue.size : 0), 0);
  }

  sizeOf(tenant: string): number {
    return this.queues.reduce((size, queue) => size + (queue.lineOf(tenant)?.size ?? 0), 0);
  }

  *oldestOfEachLine(): Iterable<W> {
    for (const queue of this.queues) yield* queue.oldestOfEachLine();
  }

  *waiters(): Iterable<W> {
    for (const oldest of this.oldestOfEachLine()) {
      for (let waiter: W | undefined = oldest; waiter; waiter = waiter.next) yield waiter;
    }
  }

  private queueOf(placement: Placement): PriorityQueue<W> {
    const rank = rankOf(placement);
    let queue = this.queues.find((known) => known.rank === rank);
    if (queue) return queue;
    this.queues.push((queue = new PriorityQueue(rank, this.hasTenants)));
    this.queues.sort((a, b) => a.rank - b.rank);
    return queue;
  }
}
