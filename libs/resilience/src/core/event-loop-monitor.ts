import { performance } from 'node:perf_hooks';
import { SystemClock, type Clock, type Timer } from './clock.js';

const SAMPLE_INTERVAL_MS = 20;
const RECENT_MS = 1000;

export interface EventLoopLoad {
  /** How late a timer runs. */
  readonly delayMs: number;
  /** The share of time not spent waiting for events, from 0 to 1. */
  readonly utilization: number;
}

export interface EventLoopSample extends EventLoopLoad {
  /** The time since the sample before. */
  readonly elapsedMs: number;
}

/** An event loop's time, and how much of it has been idle. */
export interface EventLoop extends Clock {
  idleMs(): number;
}

/** Never a test's manual clock, whose jumps are not delays. */
export class NodeEventLoop extends SystemClock implements EventLoop {
  idleMs(): number {
    return performance.nodeTiming.idleTime;
  }
}

/** Samples the event loop's delay and utilisation on one timer. */
export class EventLoopMonitor {
  private timer: Timer | undefined;
  private dueAt = Infinity;
  private sampledAt = Infinity;
  private idleMs = 0;
  private lastDelayMs = 0;
  private current = { elapsedMs: 0, busyMs: 0, delayMs: 0 };
  private previous = this.current;

  constructor(
    private readonly onSample?: (sample: EventLoopSample) => void,
    private readonly loop: EventLoop = new NodeEventLoop(),
  ) {}

  start(): void {
    if (this.timer) return;
    this.sampledAt = this.loop.now();
    this.idleMs = this.loop.idleMs();
    this.arm();
  }

  close(): void {
    this.timer?.cancel();
    this.timer = undefined;
    this.sampledAt = this.dueAt = Infinity;
  }

  /** The present delay. Takes any sample that the timer is too late for. */
  poll(): number {
    const now = this.loop.now();
    if (now - this.sampledAt >= 2 * SAMPLE_INTERVAL_MS) this.sample();
    // Until the loop has idled, it is still working through what came during the last delay.
    if (this.lastDelayMs > 0 && this.loop.idleMs() > this.idleMs) this.lastDelayMs = 0;
    return Math.max(this.lastDelayMs, now - this.dueAt);
  }

  /** The longest delay and the mean utilisation of the last second or two. */
  recent(): EventLoopLoad {
    this.poll();
    const { current, previous } = this;
    const elapsedMs = current.elapsedMs + previous.elapsedMs;
    return {
      delayMs: Math.max(current.delayMs, previous.delayMs),
      utilization: elapsedMs && (current.busyMs + previous.busyMs) / elapsedMs,
    };
  }

  private arm(): void {
    this.dueAt = this.loop.now() + SAMPLE_INTERVAL_MS;
    this.timer = this.loop.setTimer(() => {
      this.sample();
      this.arm();
    }, SAMPLE_INTERVAL_MS);
  }

  private sample(): void {
    const now = this.loop.now();
    const idleMs = this.loop.idleMs();
    const elapsedMs = now - this.sampledAt;
    if (elapsedMs <= 0) return;
    const busyMs = Math.max(0, elapsedMs - (idleMs - this.idleMs));
    const delayMs = Math.max(0, now - this.dueAt);
    this.sampledAt = now;
    this.idleMs = idleMs;
    this.lastDelayMs = delayMs;

    if (this.current.elapsedMs >= RECENT_MS) {
      this.previous = this.current;
      this.current = { elapsedMs: 0, busyMs: 0, delayMs: 0 };
    }
    this.current.elapsedMs += elapsedMs;
    this.current.busyMs += busyMs;
    this.current.delayMs = Math.max(this.current.delayMs, delayMs);
    this.onSample?.({ elapsedMs, delayMs, utilization: busyMs / elapsedMs });
  }
}
