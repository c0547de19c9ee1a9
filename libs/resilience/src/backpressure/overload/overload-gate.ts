import { EventLoopMonitor, type EventLoop } from '../../common/event-loop-monitor.js';
import type { FeatureContext } from '../../common/policy.js';
import type { PriorityLevel } from '../../common/priority.js';
import type { OverloadSettings } from './overload.settings.js';
import { PriorityShedder } from './priority-shedder.js';
import { ShedShare } from './shed-share.js';

const LONGEST_RETRY_AFTER_MS = 10_000;

export interface OverloadStats {
  shedding: boolean;
  /** The share of requests below `'critical'` that is being shed, from 0 to 1. */
  shedShare: number;
  /** Requests shed since boot. */
  shed: number;
}

/** Sheds requests, lowest priority first, while the event loop is saturated. */
export class OverloadGate {
  private readonly share: ShedShare;
  private readonly shedder = new PriorityShedder();
  private readonly monitor: EventLoopMonitor;
  private shed = 0;

  constructor(
    private readonly context: FeatureContext,
    settings: OverloadSettings,
    loop?: EventLoop,
  ) {
    this.share = new ShedShare(settings);
    this.monitor = new EventLoopMonitor((sample) => {
      this.share.update(sample);
    }, loop);
  }

  /** A second for each request shed per request admitted, which spreads the retries enough. */
  get retryAfterMs(): number {
    const share = this.share.value;
    return Math.min((1000 * share) / (1 - share), LONGEST_RETRY_AFTER_MS);
  }

  start(): void {
    this.monitor.start();
  }

  close(): void {
    this.monitor.close();
  }

  admits(priority: PriorityLevel): boolean {
    if (priority === 'critical') return true;
    this.monitor.poll();
    if (!this.shedder.sheds(priority, this.share.value)) return true;
    this.shed++;
    this.context.events.refused('overload', 'overloaded');
    return false;
  }

  stats(): OverloadStats {
    const shedShare = this.share.value;
    return { shedding: shedShare > 0, shedShare, shed: this.shed };
  }
}
