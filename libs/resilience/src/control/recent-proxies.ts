import type { Clock, Timer } from '../core/clock.js';

const PERIOD_MS = 300_000;
const MOST_IN_A_PERIOD = 1000;

/** The addresses that passed on a client's request in this period or the one before. */
export class RecentProxies {
  private current = new Set<string>();
  private previous = new Set<string>();
  private timer: Timer | undefined;

  constructor(private readonly clock: Clock) {}

  /** Runs for each request, so it reads no clock. */
  readonly add = (address: string): void => {
    if (this.current.has(address) || this.current.size >= MOST_IN_A_PERIOD) return;
    this.current.add(address);
    this.timer ??= this.clock.setTimer(this.endPeriod, PERIOD_MS);
  };

  all(): string[] {
    return [...this.current, ...this.previous];
  }

  close(): void {
    this.timer?.cancel();
  }

  private readonly endPeriod = (): void => {
    this.previous = this.current;
    this.current = new Set();
    this.timer = this.previous.size ? this.clock.setTimer(this.endPeriod, PERIOD_MS) : undefined;
  };
}
