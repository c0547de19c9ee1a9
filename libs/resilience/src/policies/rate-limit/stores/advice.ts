/** While a provider's word holds calls back, one goes this often to see whether it still stands. */
export const PROBE_EVERY_MS = 60_000;
/** Advice is kept for this long after it was last needed, for the answers that are still to come. */
export const ADVICE_KEPT_MS = 600_000;

/**
 * What a provider has said about one key: to stay away, or how much is left. Permits are numbered
 * as they are spent, so what an answer says is left can be reduced by the calls that began after its
 * own. Its twin in Redis is redis/advice.lua.ts.
 */
export class Advice {
  /** The number of the last permit spent. */
  spent = 0;
  /** The number of the permit whose answer is followed. */
  private heard = 0;
  /** No permit past `ceiling` is spent before `resetAt`. */
  private ceiling = 0;
  private resetAt = 0;
  /** The end of the block that a `Retry-After` began. A longer block is the app's own. */
  private pausedUntil = 0;
  private probeAt = 0;

  get neededUntil(): number {
    return Math.max(this.resetAt, this.pausedUntil);
  }

  msUntilRoom(now: number, permits: number): number {
    return this.spent + permits > this.ceiling ? Math.max(0, this.resetAt - now) : 0;
  }

  isProbeDue(now: number, blockedUntil: number): boolean {
    return this.probeAt <= now && blockedUntil <= Math.max(now, this.pausedUntil);
  }

  spend(now: number, permits: number, isProbe: boolean): void {
    this.spent += permits;
    if (isProbe) this.probeAt = now + PROBE_EVERY_MS;
  }

  pause(now: number, ms: number): void {
    this.pausedUntil = Math.max(this.pausedUntil, now + ms);
    this.probeAt = now + PROBE_EVERY_MS;
  }

  /** Answers can come in any order, and the latest call's is the one to go by. */
  follow(now: number, serial: number, remaining: number, resetMs: number): void {
    if (serial < this.heard) return;
    this.heard = Math.min(serial, this.spent);
    this.ceiling = this.heard + remaining;
    this.resetAt = now + resetMs;
    this.probeAt = now + PROBE_EVERY_MS;
  }

  withdraw(): void {
    this.resetAt = this.pausedUntil = 0;
  }
}
