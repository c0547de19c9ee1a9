import type { EventLoopSample } from '../../common/event-loop-monitor.js';
import type { OverloadSettings } from './overload.settings.js';

/** A pause, and the catching up after it, may take this many times the pause's own length. */
const PAUSE_ALLOWANCE = 3;
const LONGEST_CATCH_UP_MS = 5000;
const FEWEST_LATE_SAMPLES = 3;

/** Tells lasting saturation of the event loop from a burst or a single long pause. */
export class Saturation {
  private busyMs = 0;
  private longestPauseMs = 0;
  private lateSamples = 0;

  constructor(private readonly settings: OverloadSettings) {}

  /** Whether, with this sample, the loop has been saturated for long enough to shed. */
  lasts({ elapsedMs, delayMs, utilization }: EventLoopSample): boolean {
    const { maxDelayMs, maxUtilization, afterMs } = this.settings;
    if (utilization < maxUtilization) {
      this.reset();
      return false;
    }
    this.busyMs += elapsedMs;
    this.longestPauseMs = Math.max(this.longestPauseMs, elapsedMs);
    if (delayMs <= maxDelayMs || ++this.lateSamples < FEWEST_LATE_SAMPLES) return false;
    const pauseMs = this.longestPauseMs;
    return (
      this.busyMs > afterMs + Math.min(PAUSE_ALLOWANCE * pauseMs, pauseMs + LONGEST_CATCH_UP_MS)
    );
  }

  reset(): void {
    this.busyMs = this.longestPauseMs = this.lateSamples = 0;
  }
}
