import type { Environment } from '../../core/environment.js';
import { EventLoopMonitor, type EventLoopSample } from '../../core/event-loop-monitor.js';
import type { PriorityLevel } from '../../core/priority.js';
import { ForeignWork, NodeRequestLoop, type RequestLoop } from './foreign-work.js';
import { LoadWindow } from './load-window.js';
import type { OverloadSettings } from './overload.settings.js';
import { Pacer } from './pacer.js';
import { Saturation } from './saturation.js';

const LONGEST_RETRY_AFTER_MS = 10_000;
/** A loop this idle for this long has lost its costly work, whatever the window remembers. */
const CALM_UTILIZATION = 0.5;
const CALM_MS = 500;

/**
 * A flood that rate limits refuse can keep the loop late by itself, and no shedding mends that. So
 * this many of its refusals let one other request through, whatever the loop's state.
 */
const REFUSALS_PER_PASS = 100;
const MOST_PASSES = 20;

export interface OverloadStats {
  shedding: boolean;
  /** The share of recent requests that was shed, from 0 to 1. */
  shedShare: number;
  /** Requests shed since boot. */
  shed: number;
}

/** Sheds requests, lowest priority first, while they saturate the event loop. */
export class OverloadGate {
  private readonly monitor: EventLoopMonitor;
  private readonly saturation: Saturation;
  private readonly foreignWork: ForeignWork;
  private readonly load = new LoadWindow();
  /** Present while shedding. */
  private pacer: Pacer | undefined;
  private calmMs = 0;
  private shed = 0;
  private refusalCredit = 0;

  constructor(
    private readonly environment: Pick<Environment, 'events'>,
    private readonly settings: OverloadSettings,
    private readonly loop: RequestLoop = new NodeRequestLoop(),
  ) {
    this.saturation = new Saturation(settings);
    this.foreignWork = new ForeignWork(loop, settings.maxDelayMs);
    this.monitor = new EventLoopMonitor((sample) => {
      this.observe(sample);
    }, loop);
  }

  /** A second for each request shed per request admitted, which spreads the retries enough. */
  get retryAfterMs(): number {
    const share = this.load.shedShare;
    return Math.min((1000 * share) / (1 - share), LONGEST_RETRY_AFTER_MS);
  }

  get isShedding(): boolean {
    return this.pacer !== undefined;
  }

  start(): void {
    this.monitor.start();
  }

  close(): void {
    this.monitor.close();
  }

  /** An admitted request is in flight until `requestEnded` is called for it. */
  admits(priority: PriorityLevel): boolean {
    const delayMs = this.monitor.poll();
    const { pacer, load } = this;
    if (
      !pacer ||
      pacer.admits(priority, this.loop.now(), load.capacity, delayMs) ||
      this.takePass()
    ) {
      load.countAdmitted();
      this.foreignWork.requestStarted();
      return true;
    }
    load.countShed();
    this.shed++;
    this.environment.events.refused('overload', 'overloaded');
    return false;
  }

  readonly requestEnded = (): void => {
    this.foreignWork.requestEnded();
  };

  /** Notes a request that a rate limit refused at the door. */
  countLimited(): void {
    this.refusalCredit = Math.min(this.refusalCredit + 1, MOST_PASSES * REFUSALS_PER_PASS);
  }

  stats(): OverloadStats {
    const shedding = this.isShedding;
    return { shedding, shedShare: shedding ? this.load.shedShare : 0, shed: this.shed };
  }

  private takePass(): boolean {
    if (this.refusalCredit < REFUSALS_PER_PASS) return false;
    this.refusalCredit -= REFUSALS_PER_PASS;
    return true;
  }

  private observe(measured: EventLoopSample): void {
    const { maxDelayMs, maxUtilization } = this.settings;
    const foreignMs = Math.min(this.foreignWork.take(), measured.elapsedMs);
    const utilization = Math.max(0, measured.utilization - foreignMs / measured.elapsedMs);
    const sample = { ...measured, utilization };
    const isSaturated =
      foreignMs > 0 ? this.saturation.excuse(foreignMs) : this.saturation.lasts(sample);
    this.load.add(sample);
    this.calmMs = sample.utilization < CALM_UTILIZATION ? this.calmMs + sample.elapsedMs : 0;
    const fits = Math.max(sample.utilization, this.load.demand) < maxUtilization;
    if (isSaturated) this.pacer ??= new Pacer(maxDelayMs, this.loop.now());
    else if (fits || this.calmMs >= CALM_MS) this.pacer = undefined;
  }
}
