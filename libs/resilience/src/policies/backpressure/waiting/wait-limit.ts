import type { Clock, Timer } from '../../../core/clock.js';
import type { QueueSettings } from '../backpressure.settings.js';
import type { QueueEntry } from '../queue-entry.js';

/** A recursive call may be waiting for its own caller, so that wait always has a limit. */
const RECURSION_WAIT_MS = 10_000;

/**
 * Enforces `maxWait` on one timer. Most waiters start long before theirs is up, so nothing is
 * recorded for each: when the timer fires, it lists those who are still there.
 */
export class WaitLimit {
  private timer: Timer | undefined;
  /** The next to fall due is last. */
  private listed: QueueEntry[] = [];

  constructor(
    private readonly clock: Clock,
    public settings: Pick<QueueSettings, 'maxWaitMs' | 'jobMaxWaitMs'>,
    private readonly pools: { waiters(): Iterable<QueueEntry> },
    private readonly onDue: (entry: QueueEntry) => void,
  ) {}

  dueAt({ job, unattended, caller, arrivedAt }: QueueEntry): number {
    if (caller?.hasSlot) return arrivedAt + (this.settings.maxWaitMs ?? RECURSION_WAIT_MS);
    if (job) return arrivedAt + (this.settings.jobMaxWaitMs ?? Infinity);
    return unattended ? Infinity : arrivedAt + (this.settings.maxWaitMs ?? Infinity);
  }

  /** For a waiter that has just arrived. */
  watch(entry: QueueEntry): void {
    if (!this.timer) this.armFor(entry);
  }

  /** For when older entries have come back to wait, or the limit has changed. */
  relist(): void {
    this.timer?.cancel();
    this.listed = [];
    this.expire();
  }

  private readonly expire = (): void => {
    this.timer = undefined;
    const next = this.expireListed() ?? this.expireListed(this.list());
    if (next) this.armFor(next);
  };

  /** Returns the first listed waiter that still has time. */
  private expireListed(listed = this.listed): QueueEntry | undefined {
    this.listed = listed;
    const now = this.clock.now();
    for (let entry = listed.at(-1); entry; entry = listed.at(-1)) {
      const dueAt = entry.line ? this.dueAt(entry) : Infinity;
      if (dueAt > now && dueAt < Infinity) return entry;
      listed.pop();
      if (dueAt <= now) this.onDue(entry);
    }
    return undefined;
  }

  private list(): QueueEntry[] {
    return [...this.pools.waiters()]
      .filter((entry) => this.dueAt(entry) < Infinity)
      .sort((a, b) => b.arrivedAt - a.arrivedAt);
  }

  private armFor(entry: QueueEntry): void {
    const dueAt = this.dueAt(entry);
    if (dueAt === Infinity) return;
    this.timer?.cancel();
    this.timer = this.clock.setTimer(this.expire, dueAt - this.clock.now());
  }
}
