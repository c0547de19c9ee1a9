import { nextTick } from 'node:process';
import { NodeEventLoop, type EventLoop } from '../../core/event-loop-monitor.js';

export interface RequestLoop extends EventLoop {
  /** Calls back when the present callback and its promises have run, before any timer or I/O. */
  afterCallback(callback: () => void): void;
}

export class NodeRequestLoop extends NodeEventLoop implements RequestLoop {
  afterCallback(callback: () => void): void {
    void Promise.resolve(callback).then(nextTick);
  }
}

/**
 * Finds pauses of the event loop that were not the work of requests, such as a cron job's. Shedding
 * would not shorten them. It looks at the busy time between one thing that the gate sees and the next.
 */
export class ForeignWork {
  private inFlight = 0;
  private busyAtMark: number | undefined;
  private isInRequest = false;
  private foreignMs = 0;

  constructor(
    private readonly loop: RequestLoop,
    /** The longest that one request is expected to block the loop. */
    private readonly requestMs: number,
  ) {}

  requestStarted(): void {
    this.mark(false);
    this.inFlight++;
    if (!this.isInRequest) this.loop.afterCallback(this.requestYielded);
    this.isInRequest = true;
  }

  private readonly requestYielded = (): void => {
    this.mark(false);
    this.isInRequest = false;
  };

  requestEnded(): void {
    this.mark(true);
    this.inFlight--;
  }

  /** The foreign time since the last call. */
  take(): number {
    this.mark(false);
    const { foreignMs } = this;
    this.foreignMs = 0;
    return foreignMs;
  }

  /** The work with which a request starts or ends is its own, however long. */
  private mark(endsRequest: boolean): void {
    const busyMs = this.loop.now() - this.loop.idleMs();
    const unexplainedMs = busyMs - (this.busyAtMark ?? busyMs) - this.inFlight * this.requestMs;
    if (!endsRequest && !this.isInRequest && unexplainedMs > this.requestMs) {
      this.foreignMs += unexplainedMs;
    }
    this.busyAtMark = busyMs;
  }
}
