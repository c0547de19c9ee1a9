import { atEndOfTurn, coalesced } from '../core/coalesced.js';
import { IdleWaiters } from '../core/idle-waiters.js';

/** Sizes are sums of the items' weights. */
export interface BatcherOptions<Item> {
  /** It must not reject. */
  send(items: Item[]): Promise<void>;
  /** A batch this full leaves at once, so Redis works on it while the next one fills. */
  readonly batchSize: number;
  /** An idle Redis may get its work sooner, or it and this process would only take turns. */
  readonly idleBatchSize?: number;
  /** More would queue inside Redis, where the wait would count against their deadline. */
  readonly mostInFlight: number;
}

interface Batch<Item> {
  readonly items: Item[];
  size: number;
}

/** Gathers the items of one turn of the event loop into batches, which are sent in order. */
export class Batcher<Item> {
  /** The weight of the items that have not been sent. */
  waiting = 0;
  private inFlight = 0;
  private filling = new Map<number, Batch<Item>>();
  private unsent: Batch<Item>[] = [];
  /** With one caller, waiting for the end of the turn would gather nothing. */
  private lastWasAlone = false;
  private readonly idle = new IdleWaiters(this);
  private readonly sendAtEndOfTurn = coalesced(atEndOfTurn, this.sendUnsent.bind(this));

  constructor(private readonly options: BatcherOptions<Item>) {}

  get busy(): boolean {
    return this.waiting + this.inFlight > 0;
  }

  /** `weight` is a whole number from 1. Only items of one group, such as a slot, share a batch. */
  add(item: Item, weight = 1, group = 0): void {
    let batch = this.filling.get(group);
    if (!batch) {
      this.filling.set(group, (batch = { items: [], size: 0 }));
      this.unsent.push(batch);
    }
    batch.items.push(item);
    batch.size += weight;
    this.waiting += weight;
    const { batchSize, idleBatchSize = batchSize } = this.options;
    const isDue =
      this.inFlight === 0
        ? this.lastWasAlone || batch.size >= idleBatchSize
        : batch.size >= batchSize;
    if (isDue) this.sendUnsent();
    else this.sendAtEndOfTurn();
  }

  /** Resolves when nothing is left to send, and nothing is in flight. */
  flush(): Promise<void> {
    this.sendUnsent();
    return this.idle.wait();
  }

  private sendUnsent(): void {
    // A cleared Map links to its successor, which would keep every batch until a full collection.
    this.filling = new Map();
    while (this.inFlight < this.options.mostInFlight) {
      const batch = this.unsent.shift();
      if (!batch) return;
      void this.send(batch);
    }
  }

  private async send({ items, size }: Batch<Item>): Promise<void> {
    this.lastWasAlone = items.length === 1 && this.inFlight === 0;
    this.waiting -= size;
    this.inFlight += size;
    await this.options.send(items);
    this.inFlight -= size;
    if (this.waiting > 0) this.sendAtEndOfTurn();
    else this.idle.check();
  }
}
