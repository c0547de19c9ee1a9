import { performance } from 'node:perf_hooks';

/** Longer than the pause of any background command, so a lasting refusal never seems to end. */
const REMEMBERED_MS = 90_000;
const REPORT_EVERY_MS = 10_000;

interface Refusal {
  reason: string;
  until: number;
  reportedAt: number;
}

/** What a Redis that is otherwise up will not do. `source` is the script or part that was refused. */
export class RedisRefusals {
  private readonly bySource = new Map<object, Refusal>();

  constructor(private readonly report: (reason: string) => void) {}

  /** The words of a refusal that still stands. */
  get reason(): string | undefined {
    const now = performance.now();
    return [...this.bySource.values()].find(({ until }) => until > now)?.reason;
  }

  add(source: object, reason: string): void {
    const now = performance.now();
    for (const [other, { until, reportedAt }] of this.bySource) {
      if (until < now && now - reportedAt >= REPORT_EVERY_MS) this.bySource.delete(other);
    }
    const { reportedAt = -Infinity } = this.bySource.get(source) ?? {};
    const isDue = now - reportedAt >= REPORT_EVERY_MS;
    const until = now + REMEMBERED_MS;
    this.bySource.set(source, { reason, until, reportedAt: isDue ? now : reportedAt });
    if (isDue) this.report(reason);
  }

  end(source: object): void {
    const refusal = this.bySource.get(source);
    if (refusal) refusal.until = 0;
  }

  endAll(): void {
    for (const refusal of this.bySource.values()) refusal.until = 0;
  }
}
