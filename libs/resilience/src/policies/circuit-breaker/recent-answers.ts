import { RollingCounts } from '../../core/rolling-counts.js';

/** How much of the slowest recent success each further one leaves. */
const LATENCY_MEMORY = 0.95;
/** What a call is taken to need until one has succeeded. */
const ASSUMED_LATENCY_MS = 75;
/** A dependency counts as serving for this long after a success, or two calls' time if longer. */
const SERVING_FOR_MS = 2000;

/** Calls that are sent for each one that is served. The surplus finds out when there is more room. */
const SURPLUS = 2;
/** Calls that are sent in a window however few are served. */
const FLOOR = 10;
/** So many successes in a row show that the refusals are over. */
const CALM_AFTER = 5;
const [OFFERED, SERVED] = [0, 1];

/** Tells a dependency that is busy from one that is broken, and sends a busy one little more than it serves. */
export class RecentAnswers {
  private lastSuccessAt = -Infinity;
  private slowestMs: number | undefined;
  private servedInARow = 0;
  /** Set while it serves some calls and refuses others. */
  private throttle: RollingCounts | undefined;

  succeeded(latencyMs: number, now: number): void {
    this.lastSuccessAt = now;
    this.slowestMs = Math.max(latencyMs, (this.slowestMs ?? 0) * LATENCY_MEMORY);
    if (++this.servedInARow >= CALM_AFTER) this.throttle = undefined;
    this.throttle?.advance(now);
    this.throttle?.add(SERVED);
  }

  /** Notes a refusal, and says whether it only throttles. It does while some calls succeed. */
  absorbsRefusal(now: number): boolean {
    const isServing =
      now - this.lastSuccessAt <= Math.max(SERVING_FOR_MS, 2 * (this.slowestMs ?? 0));
    this.servedInARow = 0;
    this.throttle = isServing ? (this.throttle ?? new RollingCounts(SERVING_FOR_MS, 2)) : undefined;
    return isServing;
  }

  /** Counts a call that is offered, and says whether it is one too many. */
  holdsBack(now: number): boolean {
    const { throttle } = this;
    if (!throttle) return false;
    throttle.advance(now);
    throttle.add(OFFERED);
    return Math.random() * throttle.total(OFFERED) > SURPLUS * throttle.total(SERVED) + FLOOR;
  }

  /** Whether a call has outlasted the recent successes, with none meanwhile. */
  looksHung(startedAt: number, now: number): boolean {
    return (
      this.lastSuccessAt <= startedAt && now - startedAt > (this.slowestMs ?? ASSUMED_LATENCY_MS)
    );
  }
}
