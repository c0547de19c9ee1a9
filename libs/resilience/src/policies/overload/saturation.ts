import type { EventLoopSample } from '../../core/event-loop-monitor.js';
import type { OverloadSettings } from './overload.settings.js';

/** Catching up after a pause may take this many times the pause's own length, up to a limit. */
const CATCH_UP_FACTOR = 2;
const LONGEST_CATCH_UP_MS = 10_000;
const FEWEST_LATE_SAMPLES = 3;
/** Work that follows I/O runs in batches. Under overload each is a pause longer than the last. */
const ESCALATION = 1.5;
const ESCALATING_PAUSES = 2;
/** A pause is long from this many times the allowed delay. */
const LONG_PAUSE = 3;
const LONGEST_GRACE_MS = 1000;

/** Tells lasting saturation of the event loop from a burst or a single long pause. */
export class Saturation {
  private busyMs = 0;
  private lateSamples = 0;
  private longestPauseMs = 0;
  private escalations = 0;
  /** Whether other work has paused the loop in this stretch, and may be why pauses grow. */
  private hasForeignWork = false;
  /** The idle time that may still pass without ending the stretch, as it does between batches. */
  private graceMs = 0;

  constructor(private readonly settings: OverloadSettings) {}

  /** Whether, with this sample, the loop has been saturated for long enough to shed. */
  lasts({ elapsedMs, delayMs, utilization }: EventLoopSample): boolean {
    const { maxDelayMs, maxUtilization, afterMs } = this.settings;
    if (utilization < maxUtilization) {
      this.graceMs -= elapsedMs * (1 - utilization);
      if (this.graceMs < 0) this.reset();
      return false;
    }
    this.busyMs += elapsedMs;
    if (delayMs <= maxDelayMs) return false;

    this.lateSamples++;
    this.graceMs = Math.min(Math.max(this.graceMs, elapsedMs / 2), LONGEST_GRACE_MS);
    const isLongPause = elapsedMs > LONG_PAUSE * maxDelayMs;
    if (isLongPause && elapsedMs > ESCALATION * this.longestPauseMs) this.escalations++;
    const pauseMs = (this.longestPauseMs = Math.max(this.longestPauseMs, elapsedMs));
    if (this.escalations >= ESCALATING_PAUSES && !this.hasForeignWork) return this.busyMs > afterMs;
    const catchUpMs = Math.min(CATCH_UP_FACTOR * pauseMs, LONGEST_CATCH_UP_MS);
    return this.lateSamples >= FEWEST_LATE_SAMPLES && this.busyMs > afterMs + pauseMs + catchUpMs;
  }

  /** A pause that requests did not cause shows nothing, and those behind it get time to clear. */
  excuse(pauseMs: number): false {
    this.longestPauseMs = Math.max(this.longestPauseMs, pauseMs);
    this.hasForeignWork = true;
    return false;
  }

  private reset(): void {
    this.busyMs = this.lateSamples = this.longestPauseMs = this.escalations = this.graceMs = 0;
    this.hasForeignWork = false;
  }
}
