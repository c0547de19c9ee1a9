import type { Clock, Timer } from '../clock.js';
import type { CallTimeoutError } from '../errors.js';
import { release } from '../failures/release.js';
import { deferred } from '../promises.js';
import type { Call, Next } from './call.js';

/** A time limit on the rest of a call. It answers the caller at once, however long the work goes on. */
export class Timeout {
  /** The fork that it cancels. */
  readonly call: Call;
  private readonly answer = deferred<unknown>();
  protected work: Promise<unknown> | undefined;
  private timer: Timer | undefined;

  constructor(
    private readonly outer: Call,
    protected readonly clock: Clock,
    /** With none, it never fires. */
    private readonly limitMs: number | undefined,
    protected readonly onTimeout: () => CallTimeoutError,
  ) {
    this.call = outer.fork();
  }

  async run(next: Next): Promise<unknown> {
    this.restart();
    this.work = next(this.call);
    this.work.then(this.answer.resolve, this.answer.reject);
    try {
      return await this.answer.promise;
    } finally {
      this.work = undefined;
      this.stop();
    }
  }

  restart(): void {
    this.stop();
    if (this.limitMs !== undefined)
      this.timer = this.clock.setTimer(this.expire.bind(this), this.limitMs);
  }

  stop(): void {
    this.timer?.cancel();
  }

  protected cancel(error: CallTimeoutError): void {
    this.call.timeOut(error);
  }

  protected expire(): void {
    const error = this.onTimeout();
    // Nobody will see what the work ends with, so nobody else would close it.
    if (this.work) this.outer.abandon(this.work.then(release, release));
    this.answer.reject(error);
    this.cancel(error);
  }
}
