import type { Clock, Timer } from '../clock.js';
import type { CallTimeoutError } from '../errors.js';
import { release } from '../failures/release.js';
import { deferred } from '../promises.js';
import { TimeLimit, type Call, type Next } from './call.js';

/** Work that still runs at so many times its limit, and after so long, will never end. */
const DEAD_AFTER = { limits: 10, leastMs: 60_000 };

/** The policy that a time limit belongs to. */
export interface TimeoutOwner {
  readonly clock: Clock;
  /** The limit has run out. */
  timedOut(): CallTimeoutError;
  /** Set if work that never ends is to be given up for dead, which frees its slots. */
  gaveUp?(error: Error): void;
}

/** A time limit on the rest of a call. It answers the caller at once, however long the work goes on. */
export class Timeout {
  /** The fork that it cancels. */
  readonly call: Call;
  protected readonly limit: TimeLimit;
  protected work: Promise<unknown> | undefined;
  private readonly answer = deferred<unknown>();
  private timer: Timer | undefined;

  constructor(
    private readonly outer: Call,
    protected readonly owner: TimeoutOwner,
    protected readonly limitMs = Infinity,
  ) {
    this.limit = new TimeLimit(outer.args);
    this.call = outer.fork();
    if (limitMs < Infinity) this.call.timeLimits = [...outer.timeLimits, this.limit];
  }

  run(next: Next): Promise<unknown> {
    const { promise, resolve, reject } = this.answer;
    const endWith = (settle: typeof reject) => (outcome: unknown) => {
      this.end();
      settle(outcome);
    };
    this.restart();
    this.work = next(this.call);
    this.work.then(endWith(resolve), endWith(reject));
    return promise;
  }

  restart(): void {
    this.stop();
    if (this.limitMs < Infinity && !this.limit.isCancelled)
      this.timer = this.owner.clock.setTimer(this.expire.bind(this), this.limitMs);
  }

  stop(): void {
    this.timer?.cancel();
  }

  protected end(): void {
    this.limit.hasEnded = true;
    this.work = undefined;
    this.stop();
  }

  /** Stops its own call, and those inside it. */
  protected cut(error: CallTimeoutError): void {
    this.limit.cancel(error);
    this.call.cancel(error);
  }

  protected expire(): void {
    const error = this.owner.timedOut();
    // Nobody will see what the work ends with, so nobody else would close it.
    if (this.work) this.outer.abandon(this.unlessDead(this.work.then(release, release)));
    this.answer.reject(error);
    this.cut(error);
  }

  private unlessDead(work: Promise<void>): Promise<void> {
    const { owner, limitMs } = this;
    if (!owner.gaveUp) return work;
    const afterMs = Math.max(DEAD_AFTER.limits * limitMs, DEAD_AFTER.leastMs);
    const dead = deferred();
    const timer = owner.clock.setTimer(() => {
      const what = `A call that timed out still ran after ${afterMs / 1000} s`;
      owner.gaveUp?.(new Error(`${what}, and was given up for dead. Pass its signal on`));
      dead.resolve();
    }, afterMs - limitMs);
    return Promise.race([work.finally(timer.cancel.bind(timer)), dead.promise]);
  }
}
