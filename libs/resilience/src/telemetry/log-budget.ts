import type { Clock, Timer } from '../core/clock.js';

const PERIOD_MS = 10_000;
const MOST_SUBJECTS_IN_A_SUMMARY = 20;

export interface HeldBack<Subject> {
  readonly count: number;
  readonly periodMs: number;
  /** The subjects with most entries held back, largest first. */
  readonly largest: readonly (readonly [subject: Subject, count: number])[];
}

interface Allowance {
  readonly perSubject: number;
  readonly inAll: number;
}

/** Lets a few log entries through in each period, and sums up the rest at its end. */
export class LogBudget<Subject> {
  private readonly subjects = new Map<Subject, { written: number; held: number }>();
  private written = 0;
  private startedAt = 0;
  private timer: Timer | undefined;

  constructor(
    private readonly clock: Clock,
    private readonly allowance: Allowance,
    private readonly summarise: (held: HeldBack<Subject>) => void,
  ) {}

  admits(subject: Subject): boolean {
    const spent = this.subjects.get(subject) ?? this.track(subject);
    if (spent.written >= this.allowance.perSubject || this.written >= this.allowance.inAll) {
      spent.held++;
      return false;
    }
    spent.written++;
    this.written++;
    return true;
  }

  endPeriod(): void {
    const held = [...this.subjects]
      .map(([subject, spent]) => [subject, spent.held] as const)
      .filter(([, count]) => count > 0)
      .sort(([, a], [, b]) => b - a);
    this.timer?.cancel();
    this.timer = undefined;
    this.subjects.clear();
    this.written = 0;
    if (held.length === 0) return;
    this.summarise({
      count: held.reduce((sum, [, count]) => sum + count, 0),
      periodMs: Math.round(this.clock.now() - this.startedAt),
      largest: held.slice(0, MOST_SUBJECTS_IN_A_SUMMARY),
    });
  }

  private track(subject: Subject) {
    if (!this.timer) {
      this.startedAt = this.clock.now();
      this.timer = this.clock.setTimer(() => {
        this.endPeriod();
      }, PERIOD_MS);
    }
    const spent = { written: 0, held: 0 };
    this.subjects.set(subject, spent);
    return spent;
  }
}
