import { SystemClock } from '../../core/clock.js';
import { atEndOfTurn, coalesced } from '../../core/coalesced.js';
import { IdleWaiters } from '../../core/idle-waiters.js';

const MOST_ITEMS = 64;
const MOST_CHARACTERS = 256 * 1024;
/** A burst waits here, so that no batch spends its deadline behind the others. */
const MOST_IN_FLIGHT = 4;

const realTime = new SystemClock();

/** Gathers the items of one turn of the event loop into batches, which are sent in order. */
export class BatchSender<Item> {
  private open: Item[] = [];
  private characters = 0;
  private readonly sealed: Item[][] = [];
  private inFlight = 0;
  private readonly idle = new IdleWaiters(this);
  private readonly sealAtEndOfTurn = coalesced(atEndOfTurn, this.seal.bind(this));
  private readonly sealLater = coalesced(
    (run) => realTime.setTimer(run, this.lingerMs),
    this.seal.bind(this),
  );

  /** `send` must not reject. */
  constructor(
    private readonly send: (items: Item[]) => Promise<void>,
    private readonly lingerMs = 0,
  ) {}

  get busy(): boolean {
    return this.inFlight > 0 || this.open.length > 0;
  }

  /** An item that may linger waits for others, so that they share the cost of a script. */
  add(item: Item, characters = 0, mayLinger = false): void {
    this.open.push(item);
    this.characters += characters;
    if (this.open.length >= MOST_ITEMS || this.characters >= MOST_CHARACTERS) this.seal();
    else if (mayLinger) this.sealLater();
    else this.sealAtEndOfTurn();
  }

  /** Resolves when nothing is left to send. */
  flush(): Promise<void> {
    this.seal();
    return this.idle.wait();
  }

  private seal(): void {
    if (this.open.length === 0) return;
    this.sealed.push(this.open);
    this.open = [];
    this.characters = 0;
    if (this.inFlight < MOST_IN_FLIGHT) void this.sendSealed();
  }

  private async sendSealed(): Promise<void> {
    this.inFlight++;
    for (let batch = this.sealed.shift(); batch; batch = this.sealed.shift())
      await this.send(batch);
    this.inFlight--;
    this.idle.check();
  }
}
