import type { Clock } from '../clock.js';
import type { Environment } from '../environment.js';
import { CallTimeoutError } from '../errors.js';
import type { Call, Next, TimeBudget } from './call.js';
import { Timeout } from './timeout.js';

/** The policy's names in errors, events and metrics: for the app's own, and for one that it was told. */
export const DEADLINE = 'deadline';
export const CALLERS_DEADLINE = 'caller-deadline';
/** A failure this close to the deadline is taken for the deadline's doing. */
export const LAST_MOMENTS_MS = 50;

/** The budget for everything inside a call, up to its first value. It binds no write that has begun. */
export class Deadline extends Timeout implements TimeBudget {
  private readonly dueAt: number;
  private readonly earlier: TimeBudget | undefined;
  private isLifted = false;

  constructor(
    outer: Call,
    private readonly environment: Environment,
    budgetMs: number,
    readonly name = DEADLINE,
  ) {
    const { clock, events } = environment;
    const timedOut = (): CallTimeoutError => {
      events.refused(name, 'timeout');
      return new CallTimeoutError(name);
    };
    super(outer, { clock, timedOut }, budgetMs);
    this.dueAt = clock.now() + budgetMs;
    this.earlier = outer.deadline;
    this.call.deadline = this;
    this.call.watch({ gave: this.lift, paused: this.lift });
  }

  get remainingMs(): number {
    return Math.min(this.ownMs, this.earlier?.remainingMs ?? Infinity);
  }

  get bindingMs(): number {
    return Math.min(this.isWriting ? Infinity : this.ownMs, this.earlier?.bindingMs ?? Infinity);
  }

  override run(next: Next): Promise<unknown> {
    return this.limitMs > 0 ? super.run(next) : Promise.reject(this.owner.timedOut());
  }

  /** Work that nobody awaited goes on. Work that was cut sees that no time is left. */
  protected override end(): void {
    super.end();
    if (!this.limit.isCancelled) this.lift();
  }

  /** A handler that writes its own response gives no value, so only that response shows its first. */
  protected override expire(): void {
    if (!this.call.hasOutput) super.expire();
  }

  protected override cut(error: CallTimeoutError): void {
    const { events, work } = this.environment;
    if (this.isWriting) {
      // The write goes on, and its caller will not hear how it ends.
      void this.work?.catch(events.failed.bind(events, DEADLINE)).finally(work.begin());
      this.lift();
    } else super.cut(error);
  }

  private get ownMs(): number {
    return this.isLifted || this.call.hasOutput
      ? Infinity
      : Math.max(0, this.dueAt - this.owner.clock.now());
  }

  private get isWriting(): boolean {
    return this.call.request?.isWrite === true && this.call.hasRun;
  }

  readonly lift = (): void => {
    this.isLifted = true;
    this.stop();
  };
}

/** The time that a write in another service has left. It can be read, and stops nothing. */
export function advisoryBudget(leftMs: number, clock: Clock): TimeBudget {
  const dueAt = clock.now() + leftMs;
  return {
    bindingMs: Infinity,
    get remainingMs() {
      return dueAt > clock.now() ? dueAt - clock.now() : Infinity;
    },
  };
}
