import { AsyncResource } from 'node:async_hooks';
import { EventEmitter } from 'node:events';
import Opossum from 'opossum';
import { soon } from '../../core/calls/completion.js';
import { SystemClock, type Clock, type Timer } from '../../core/clock.js';

// All that is known of opossum is in this file. Three things here are not in its manual: it reads
// `resetTimeout` from our options object at each opening, `status.window` has the live buckets, and
// it uses its own public members, so it follows a subclass.

/** A circuit's opossum breaker. Its action runs the function that it is fired with. */
export type CircuitOpossum = Opossum<[run: () => Promise<unknown>]>;

export interface BreakerHost {
  readonly name: string;
  readonly clock: Clock;
  readonly settings: { readonly window: number; readonly resetTimeout: number };
  /** One of the app's listeners threw. */
  failed(error: unknown): void;
}

/** What opossum tells its circuit. */
export interface BreakerListener {
  onSuccess(): void;
  /** Not for one that the circuit reported itself. */
  onFailure(error: unknown): void;
  onOpen(): void;
  onHalfOpen(): void;
  onClose(): void;
}

export interface WindowCounts {
  calls: number;
  failures: number;
  slow: number;
}

const BUCKETS = 10;
const LONGEST_TIMER_MS = 2 ** 31 - 1;
const TRIM_EVERY = 256;

/** opossum's timer would otherwise keep the context of the request that opened the circuit. */
const noRequest = new AsyncResource('BreakwaterCircuit');

function runAction(this: unknown, run: () => Promise<unknown>): Promise<unknown> {
  return run.call(this);
}

/** An opossum that can be given to the app: it survives its listeners, and follows any clock. */
class GuardedOpossum extends Opossum<[run: () => Promise<unknown>]> {
  /** Half-open before its own timer, by a test's clock or the fleet's. */
  private isEarly = false;
  private isMuted = false;

  /** Put off until the app can listen, since it slows every call. */
  guard(failed: (error: unknown) => void): void {
    this.emit = (event, ...details: unknown[]) => {
      const isLateTimer = this.isEarly && event === 'halfOpen' && this.pendingClose;
      if (this.isMuted || isLateTimer) return false;
      try {
        return super.emit(event, ...details);
      } catch (error) {
        failed(error);
        return true;
      }
    };
  }

  // @ts-expect-error -- its types call these two getters properties
  override get opened(): boolean {
    // @ts-expect-error -- as above
    return !this.isEarly && super.opened;
  }

  // @ts-expect-error -- as above
  override get halfOpen(): boolean {
    // @ts-expect-error -- as above
    return this.isEarly || super.halfOpen;
  }

  halfOpenNow(resetTimeout: number): void {
    if (!this.opened) return;
    this.isEarly = true;
    this.emit('halfOpen', resetTimeout);
  }

  override open(): void {
    if (this.isEarly) {
      // Only closing stops its timer.
      this.isMuted = true;
      this.close();
      this.isMuted = false;
    }
    super.open();
  }

  override close(): void {
    this.isEarly = false;
    super.close();
  }
}

/** An opossum breaker whose window moves with the app's clock, and with no timer while idle. */
export class OpossumBreaker {
  private readonly opossum: GuardedOpossum;
  private readonly options: Opossum.Options;
  private readonly rotations = new EventEmitter();
  /** Slow calls, bucket by bucket, which opossum does not count. */
  private slowCalls: number[] | undefined;
  /** The buckets begun since it last closed. Older ones stay in its statistics, but open nothing. */
  private freshBuckets = BUCKETS;
  private bucketStartedAt: number;
  private fires = 0;
  private isOpening = false;
  private isReporting = false;
  /** Latencies of successes that must wait, since any one would close a half-open opossum. */
  private heldSuccesses: number[] | undefined;
  private timer: Timer | undefined;
  private resetTimer: Timer | undefined;
  /** Whether the app has been given the opossum, and so may read it at any time. */
  isExposed = false;
  /** When it last counted something. */
  usedAt: number;

  constructor(
    private readonly host: BreakerHost,
    private readonly listener: BreakerListener,
  ) {
    this.usedAt = this.bucketStartedAt = host.clock.now();
    this.options = {
      name: host.name,
      // Its timeout cannot cancel one call, and knows neither streams nor the manual clock.
      timeout: false,
      resetTimeout: this.timerFor(host.settings.resetTimeout),
      // Its own comparison divides by calls that are still running or were ignored.
      volumeThreshold: Number.MAX_SAFE_INTEGER,
      rollingCountTimeout: host.settings.window,
      rollingCountBuckets: BUCKETS,
      rotateBucketController: this.rotations,
      rollingPercentilesEnabled: false,
      enableSnapshots: false,
    };
    // Where we act on an event, we wait until the app's listeners have heard it too.
    this.opossum = new GuardedOpossum(runAction, this.options);
    this.opossum
      .on('success', listener.onSuccess.bind(listener))
      .on('failure', (error) => {
        if (!this.isReporting) soon(listener.onFailure.bind(listener, error));
      })
      .on('open', () => {
        if (!this.isOpening) listener.onOpen();
      })
      .on('halfOpen', () => {
        soon(listener.onHalfOpen.bind(listener));
      })
      .on('close', listener.onClose.bind(listener));
  }

  expose(): CircuitOpossum {
    if (!this.isExposed) this.opossum.guard(this.host.failed.bind(this.host));
    this.isExposed = true;
    this.advance(this.host.clock.now());
    if (!this.timer) this.keepMoving();
    return this.opossum;
  }

  /** Runs a call that the circuit has admitted. opossum counts what `run` settles with. */
  fire(run: () => Promise<unknown>, self: object, now: number): Promise<unknown> {
    const { opossum } = this;
    this.touch(now);
    // It keeps every latency of the window, even with percentiles off.
    if (++this.fires % TRIM_EVERY === 0) opossum.status.window[0]?.latencyTimes.splice(0);
    if (opossum.isShutdown) return run.call(self);
    if (opossum.closed || opossum.pendingClose) return opossum.call(self, run);
    // It lets one probe through, and we may have admitted more, or a call inside one.
    opossum.disable();
    try {
      return opossum.fire(() => {
        opossum.enable();
        return run.call(self);
      });
    } finally {
      opossum.enable();
    }
  }

  /** Brings the window up to date, for something that is about to be counted. */
  touch(now: number): void {
    this.advance(now);
    this.usedAt = now;
    if (this.isExposed && !this.timer) this.keepMoving();
  }

  /** Tells opossum of what it cannot see by itself. Its statistics follow its events. */
  report(event: 'failure' | 'timeout' | 'reject' | 'fallback', ...details: unknown[]): void {
    this.isReporting = true;
    this.opossum.emit(event, ...details);
    this.isReporting = false;
  }

  reportSuccess(value: unknown, latencyMs: number): void {
    if (this.opossum.halfOpen) (this.heldSuccesses ??= []).push(latencyMs);
    else this.opossum.emit('success', value, latencyMs);
  }

  countSlowCall(): void {
    const slowCalls = (this.slowCalls ??= new Array<number>(BUCKETS).fill(0));
    slowCalls[0] = (slowCalls[0] ?? 0) + 1;
  }

  /** The results in the window that came after it last closed. */
  counts(now: number): WindowCounts {
    const counts = { calls: 0, failures: 0, slow: 0 };
    if (now - this.usedAt >= this.host.settings.window) return counts;
    this.advance(now);
    this.opossum.status.window.forEach(({ successes, failures }, index) => {
      if (index >= this.freshBuckets) return;
      counts.calls += successes + failures;
      counts.failures += failures;
      counts.slow += this.slowCalls?.[index] ?? 0;
    });
    return counts;
  }

  /** opossum's own timer makes it half-open after `forMs`. */
  open(forMs: number): void {
    if (this.opossum.isShutdown) return;
    this.options.resetTimeout = this.timerFor(forMs);
    this.isOpening = true;
    noRequest.runInAsyncScope(() => {
      this.opossum.open();
    });
    this.isOpening = false;
    this.options.resetTimeout = this.timerFor(this.host.settings.resetTimeout);
    this.releaseSuccesses();
    const { clock } = this.host;
    this.resetTimer?.cancel();
    if (clock instanceof SystemClock || forMs === Infinity) return;
    this.resetTimer = clock.setTimer(this.listener.onHalfOpen.bind(this.listener), forMs);
  }

  halfOpen(): void {
    if (this.isExposed) this.opossum.halfOpenNow(this.host.settings.resetTimeout);
  }

  close(): void {
    if (this.opossum.isShutdown) return;
    this.resetTimer?.cancel();
    this.opossum.close();
    this.releaseSuccesses();
    const now = this.host.clock.now();
    this.advance(now);
    this.rotate();
    this.bucketStartedAt = now;
    this.freshBuckets = 1;
  }

  shutdown(): void {
    this.isExposed = false;
    this.timer?.cancel();
    this.resetTimer?.cancel();
    this.opossum.shutdown();
  }

  /** Under a manual clock the real timer must not fire. */
  private timerFor(ms: number): number {
    const isReal = this.host.clock instanceof SystemClock;
    return isReal ? Math.min(Math.ceil(ms), LONGEST_TIMER_MS) : LONGEST_TIMER_MS;
  }

  private releaseSuccesses(): void {
    const latencies = this.heldSuccesses ?? [];
    this.heldSuccesses = undefined;
    for (const latencyMs of latencies) this.reportSuccess(undefined, latencyMs);
  }

  private advance(now: number): void {
    const bucketMs = this.host.settings.window / BUCKETS;
    if (now < this.bucketStartedAt + bucketMs) return;
    const passed = Math.max(1, Math.floor((now - this.bucketStartedAt) / bucketMs));
    this.bucketStartedAt = passed < BUCKETS ? this.bucketStartedAt + passed * bucketMs : now;
    for (let step = 0; step < passed && step < BUCKETS; step++) this.rotate();
  }

  private rotate(): void {
    this.rotations.emit('rotate');
    this.slowCalls?.copyWithin(1, 0).fill(0, 0, 1);
    this.freshBuckets = Math.min(this.freshBuckets + 1, BUCKETS);
  }

  /** Moves the window until it is empty, for whoever reads `opossum.stats` between calls. */
  private keepMoving(): void {
    const { clock, settings } = this.host;
    const move = (): void => {
      const now = clock.now();
      this.timer = undefined;
      this.advance(now);
      if (now - this.usedAt < settings.window) this.keepMoving();
    };
    const dueInMs = this.bucketStartedAt + settings.window / BUCKETS - clock.now();
    this.timer = clock.setTimer(move, Math.max(1, dueInMs));
  }
}
