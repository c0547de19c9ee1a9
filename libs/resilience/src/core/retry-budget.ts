import { RollingCounts } from './rolling-counts.js';

export interface BudgetSettings {
  readonly percentage: number;
  readonly window: number;
  readonly minRetries: number;
}

const CALLS = 0;
const RETRIES = 1;

/** Keeps retries, or hedges, to a share of recent calls, so they cannot multiply the load of an outage. */
export class RetryBudget {
  private counts: RollingCounts;

  constructor(private settings: BudgetSettings) {
    this.counts = new RollingCounts(settings.window, 2);
  }

  update(settings: BudgetSettings, now: number): void {
    const { counts, settings: before } = this;
    this.settings = settings;
    if (settings.window === before.window) return;
    this.counts = new RollingCounts(settings.window, 2);
    counts.advance(now);
    this.countCalls(counts.total(CALLS), now);
    this.counts.add(RETRIES, counts.total(RETRIES));
  }

  countCalls(calls: number, now: number): void {
    this.counts.advance(now);
    this.counts.add(CALLS, calls);
  }

  trySpend(now: number): boolean {
    const { counts, settings } = this;
    counts.advance(now);
    const earned = (counts.total(CALLS) * settings.percentage) / 100;
    if (counts.total(RETRIES) + 1 > Math.max(settings.minRetries, earned)) return false;
    counts.add(RETRIES);
    return true;
  }
}
