import type { EventLoopSample } from '../../common/event-loop-monitor.js';
import type { OverloadSettings } from './overload.settings.js';
import { Saturation } from './saturation.js';

/** Some requests always pass, whatever else keeps the loop busy. */
const LEAST_ADMITTED = 0.01;
// The admitted share moves by a factor of e in these times, at full error.
const CUT_MS = 800;
const RISE_WHEN_IDLE_MS = 200;
const RISE_WHEN_BUSY_MS = 3000;
/** The delay's excess over its limit counts up to this many times the limit. */
const LARGEST_EXCESS = 10;
/** One pause while shedding moves the share no more than this much time would. */
const LONGEST_STEP_MS = 100;

/** Steers the share of requests to shed, so that the event loop is fully used but not late. */
export class ShedShare {
  private admitted = 1;
  private readonly saturation: Saturation;

  constructor(private readonly settings: OverloadSettings) {
    this.saturation = new Saturation(settings);
  }

  /** From 0 to 1. */
  get value(): number {
    return 1 - this.admitted;
  }

  update(sample: EventLoopSample): void {
    if (this.admitted === 1 && !this.saturation.lasts(sample)) return;
    this.saturation.reset();
    const change = Math.exp(this.growthPerMs(sample) * Math.min(sample.elapsedMs, LONGEST_STEP_MS));
    this.admitted = Math.min(Math.max(this.admitted * change, LEAST_ADMITTED), 1);
  }

  private growthPerMs({ delayMs, utilization }: EventLoopSample): number {
    const { maxDelayMs, maxUtilization } = this.settings;
    if (delayMs > maxDelayMs && utilization >= maxUtilization) {
      return -Math.min(delayMs / maxDelayMs - 1, LARGEST_EXCESS) / CUT_MS;
    }
    const headroom = Math.max(0, 1 - delayMs / maxDelayMs);
    return (1 - utilization) / RISE_WHEN_IDLE_MS + headroom / RISE_WHEN_BUSY_MS;
  }
}
