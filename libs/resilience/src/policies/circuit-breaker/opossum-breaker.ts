import { EventEmitter } from 'node:events';
import Opossum from 'opossum';
import type { Clock, Timer } from '../../core/clock.js';
import type { CircuitState } from '../../core/events.js';
import { deferred, ignore } from '../../core/promises.js';
import { resetMsOf, type CircuitSettings } from './circuit-breaker.settings.js';

// All that is known of opossum is in this file. Its manual does not say that it asks its own public
// members for its state, and so follows a subclass, or that `status.window` has the live buckets.

/** A circuit's opossum breaker. Its action runs the function that it is fired with. */
export type CircuitOpossum = Opossum<[run: () => Promise<unknown>]>;

export interface BreakerHost {
  readonly name: string;
  readonly clock: Clock;
  readonly settings: CircuitSettings;
  /** One of the app's listeners threw. */
  failed(error: unknown): void;
}

/** The circuit, which alone has the state. */
export interface StateOwner {
  readonly state: CircuitState;
  openByHand(): void;
  reset(): void;
}

/** One call through opossum. Its outcome may be known before its answer, or after it. */
export interface Firing {
  run(work: () => Promise<unknown>): Promise<unknown>;
  /** Gives opossum the value or the error. An ignored call is never counted. */
  count(failed: boolean, subject: unknown, now: number): void;
  counted(): Promise<void>;
}

/** Members of its status that its types leave out. */
interface Counting {
  open(): void;
  increment(count: 'successes', latencyMs: number): void;
}

const BUCKETS = 10;
const MOST_LATENCIES = 256;
const EVENTS = { open: 'open', 'half-open': 'halfOpen', closed: 'close' } as const;

function optionsOf({ settings }: BreakerHost): Opossum.Options {
  const { timeout = false, errorThresholdPercentage, volumeThreshold } = settings;
  const [resetTimeout, rollingCountTimeout] = [resetMsOf(settings), settings.window];
  return { timeout, resetTimeout, errorThresholdPercentage, volumeThreshold, rollingCountTimeout };
}

/** An opossum that shows its circuit's state, moves with the app's clock, and has no timer while idle. */
export class OpossumBreaker extends Opossum<[run: () => Promise<unknown>]> {
  declare readonly options: Opossum.Options;
  /** Whether the app has been given it, and so may read it at any time. */
  isExposed = false;
  /** When it last counted something. */
  usedAt: number;
  /** By bucket, since opossum does not count them. */
  private slowCalls: WeakMap<object, number> | undefined;
  /** The buckets begun since it last closed. Older ones stay in its statistics, but open nothing. */
  private freshBuckets = BUCKETS;
  private bucketStartedAt: number;
  private timer: Timer | undefined;

  constructor(
    private readonly host: BreakerHost,
    private readonly owner: StateOwner,
    private readonly rotations = new EventEmitter(),
  ) {
    super((run) => run(), {
      ...optionsOf(host),
      name: host.name,
      rollingCountBuckets: BUCKETS,
      rotateBucketController: rotations,
      rollingPercentilesEnabled: false,
      enableSnapshots: false,
    });
    this.usedAt = this.bucketStartedAt = host.clock.now();
    // Its own listeners to these would start a timer, and close it at any success.
    const status = this.status as Opossum.Status & Counting;
    this.removeAllListeners('open').on('open', status.open.bind(status));
    this.removeAllListeners('success').on('success', (_value, latencyMs) => {
      status.increment('successes', latencyMs);
    });
  }

  /** @internal These five stay out of the published types, where they would not compile. */
  // @ts-expect-error -- its types call these getters properties
  override get closed(): boolean {
    return this.owner.state === 'closed';
  }

  /** @internal */
  // @ts-expect-error -- as above
  override get opened(): boolean {
    return this.owner.state === 'open';
  }

  /** @internal */
  // @ts-expect-error -- as above
  override get halfOpen(): boolean {
    return this.owner.state === 'half-open';
  }

  /** @internal */
  // @ts-expect-error -- as above
  override get pendingClose(): boolean {
    return this.halfOpen;
  }

  /** @internal While this holds, it leaves opening to us. Its own rate divides by calls that are still running. */
  // @ts-expect-error -- as above
  override get warmUp(): boolean {
    return true;
  }

  override open(): void {
    if (!this.opened) this.owner.openByHand();
  }

  override close(): void {
    // Its constructor calls this too, before there is an owner.
    if (this.isExposed && !this.closed) this.owner.reset();
  }

  /** A listener of the app's must not change a call. */
  override emit(event: string | symbol, ...details: unknown[]): boolean {
    try {
      return super.emit(event, ...details);
    } catch (error) {
      this.host.failed(error);
      return true;
    }
  }

  override shutdown(): void {
    this.isExposed = false;
    this.timer?.cancel();
    super.shutdown();
  }

  /** For a call that the circuit has admitted. */
  prepare(startedAt: number): Firing {
    const verdict = deferred<unknown>();
    let counted: Promise<unknown> | undefined;
    return {
      run: (work) => {
        if (this.isShutdown) return work();
        let answer: Promise<unknown> | undefined;
        this.touch(startedAt);
        // Its timeout cannot cancel one call, and knows neither streams nor the manual clock.
        this.options.timeout = false;
        counted = this.fire(() => {
          this.options.timeout = this.host.settings.timeout ?? false;
          answer = work();
          return verdict.promise;
        });
        return answer ?? counted;
      },
      count: (failed, subject, now) => {
        this.touch(now);
        // It keeps every latency of the window, even with percentiles off.
        const latencies = this.status.window[0]?.latencyTimes ?? [];
        latencies.length = Math.min(latencies.length, MOST_LATENCIES - 1);
        (failed ? verdict.reject : verdict.resolve)(subject);
      },
      counted: async () => {
        await verdict.promise.catch(ignore);
        await counted?.catch(ignore);
      },
    };
  }

  /** Tells it of what it cannot see by itself. Its statistics follow its events. */
  report(event: 'timeout' | 'reject' | 'fallback', ...details: unknown[]): void {
    this.touch();
    this.emit(event, ...details);
  }

  announce(state: CircuitState): void {
    this.emit(EVENTS[state], ...(state === 'half-open' ? [this.options.resetTimeout] : []));
  }

  showSettings(): void {
    Object.assign(this.options, optionsOf(this.host));
  }

  expose(): this {
    this.isExposed = true;
    this.advance();
    if (!this.timer) this.keepMoving();
    return this;
  }

  countSlowCall(): void {
    this.touch();
    const [bucket = {}] = this.status.window;
    this.slowCalls ??= new WeakMap();
    this.slowCalls.set(bucket, (this.slowCalls.get(bucket) ?? 0) + 1);
  }

  /** The results in the window that came after the last `forgetCounts`. */
  counts(): { calls: number; failures: number; slow: number } {
    const counts = { calls: 0, failures: 0, slow: 0 };
    if (this.host.clock.now() - this.usedAt >= this.host.settings.window) return counts;
    this.advance();
    for (const bucket of this.status.window.slice(0, this.freshBuckets)) {
      counts.calls += bucket.successes + bucket.failures;
      counts.failures += bucket.failures;
      counts.slow += this.slowCalls?.get(bucket) ?? 0;
    }
    return counts;
  }

  forgetCounts(): void {
    this.advance();
    this.rotations.emit('rotate');
    this.bucketStartedAt = this.host.clock.now();
    this.freshBuckets = 1;
  }

  /** Brings the window up to date, for something that is about to be counted. */
  private touch(now?: number): void {
    this.usedAt = this.advance(now);
    if (this.isExposed && !this.timer) this.keepMoving();
  }

  /** Rotates the buckets whose time has passed, and gives the present. */
  private advance(now = this.host.clock.now()): number {
    const bucketMs = this.host.settings.window / BUCKETS;
    if (now < this.bucketStartedAt + bucketMs) return now;
    const passed = Math.max(1, Math.floor((now - this.bucketStartedAt) / bucketMs));
    this.bucketStartedAt = passed < BUCKETS ? this.bucketStartedAt + passed * bucketMs : now;
    for (let step = 0; step < Math.min(passed, BUCKETS); step++) this.rotations.emit('rotate');
    this.freshBuckets = Math.min(this.freshBuckets + passed, BUCKETS);
    return now;
  }

  /** Moves the window until it is empty, for whoever reads `stats` between calls. */
  private keepMoving(): void {
    const { clock, settings } = this.host;
    const move = (): void => {
      this.timer = undefined;
      if (this.advance() - this.usedAt < settings.window) this.keepMoving();
    };
    const dueInMs = this.bucketStartedAt + settings.window / BUCKETS - clock.now();
    this.timer = clock.setTimer(move, Math.max(1, dueInMs));
  }
}
