import type { PriorityLevel } from '../../../core/priority.js';
import type { Placement } from '../queue.js';
import { PriorityQueue, type Waiter } from './priority-queue.js';

/** The waiters for one key's slots. It says who is next and who gives way, in constant time. */
export class WaitingRoom<W extends Waiter<W>> {
  size = 0;
  private readonly byPriority: Record<PriorityLevel, PriorityQueue<W>>;
  /** From the highest. */
  private readonly queues: PriorityQueue<W>[];

  constructor(hasTenants: boolean) {
    const queue = (): PriorityQueue<W> => new PriorityQueue(hasTenants);
    this.byPriority = { critical: queue(), high: queue(), normal: queue(), low: queue() };
    this.queues = Object.values(this.byPriority);
  }

  /** Notes a call that found no free slot, whether or not it gets a place. */
  noteDemand({ priority }: Placement): void {
    this.queueOf(priority).backlog.arrived();
  }

  add(waiter: W, now: number, inFront: boolean): void {
    this.queueOf(waiter.placement.priority).add(waiter, now, inFront);
    this.size++;
  }

  /** Does nothing if the waiter is not here. */
  remove(waiter: W): void {
    if (!waiter.line) return;
    this.queueOf(waiter.placement.priority).remove(waiter, waiter.line);
    this.size--;
  }

  /** The waiter to start next, which the caller must then remove. */
  takeTurn(now: number, meanRunMs: number): W | undefined {
    for (const queue of this.queues) if (!queue.isEmpty) return queue.takeTurn(now, meanRunMs);
    return undefined;
  }

  /** Who gives way to a newcomer when the room is full; `undefined` if the newcomer must. */
  victimFor({ priority, tenant }: Placement, dropOldest: boolean): W | undefined {
    const own = this.queueOf(priority);
    const lowest = this.queues.findLast((queue) => queue === own || !queue.isEmpty);
    const longest = lowest?.longestLine();
    if (!longest) return undefined;
    if (lowest !== own) return dropOldest ? longest.first : longest.last;
    const ownLine = own.lineOf(tenant);
    const lead = longest.size - (ownLine?.size ?? 0);
    if (dropOldest) return lead > 0 ? longest.first : ownLine?.first;
    // With a lead of one, giving way would only make the newcomer's tenant the largest.
    return lead > 1 ? longest.last : undefined;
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

  private queueOf(priority: PriorityLevel): PriorityQueue<W> {
    return priority === 'normal' ? this.byPriority.normal : this.byPriority[priority];
  }
}
