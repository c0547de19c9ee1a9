import type { Call, Invoke, ProgressWatcher } from '../../core/calls/call.js';
import { WITHDRAWN } from '../../core/calls/cancellation.js';
import type { Clock } from '../../core/clock.js';
import type { Deadline, DeadlineList } from '../../core/deadline-list.js';
import { CallTimeoutError } from '../../core/errors.js';
import { Work } from './carrier.js';
import type { CircuitCounters } from './circuit-counters.js';
import type { Circuit, Outcome, Phase } from './circuit.js';

/** What an attempt needs of its policy. */
export interface AttemptHost {
  readonly clock: Clock;
  readonly counters: CircuitCounters;
  readonly deadlines: DeadlineList<Attempt> | undefined;
  countsAsFailure(error: unknown): boolean;
}

/** One admitted call: runs it against its deadline, and gives its circuit exactly one verdict. */
export class Attempt extends Work implements ProgressWatcher {
  private judged = false;
  private firstValueAt: number | undefined;
  private deadline: Deadline<Attempt> | undefined;
  private inner!: Call;
  private running!: Promise<unknown>;

  constructor(
    private readonly host: AttemptHost,
    private readonly circuit: Circuit,
    private readonly phase: Phase,
    private readonly call: Call,
    private readonly next: Invoke,
    private readonly startedAt: number,
    /** For a probe that holds one of the fleet's places. */
    private readonly onVerdict?: (outcome: Outcome) => void,
  ) {
    super();
  }

  run(): void {
    const { call } = this;
    call.cancellation.onCancel((reason) => {
      // A deadline further out, such as a queue's, ran out while the dependency had the call.
      if (reason instanceof CallTimeoutError) this.judge('failure');
    });
    this.inner = call.fork();
    this.inner.watcher = this;
    this.deadline = this.host.deadlines?.add(this, this.startedAt);
    this.running = this.next(this.inner);
    this.running.then(
      (value) => {
        this.finish(this.wasAbortedEarly() ? 'ignored' : 'success');
        this.resolve(value);
      },
      (error: unknown) => {
        this.finish(this.outcomeOf(error));
        this.reject(error);
      },
    );
  }

  timeOut(error: CallTimeoutError): void {
    const outcome = this.wasAborted() ? 'ignored' : 'failure';
    if (outcome === 'failure' && !this.judged) this.host.counters.timeouts++;
    this.judge(outcome);
    this.call.abandon(this.running);
    this.reject(error);
    this.inner.cancellation.cancel(error);
  }

  /** A method that cannot see its caller leave still tells the truth about the dependency. */
  private wasAborted(): boolean {
    return this.call.cancellation.cancelled && this.inner.cancellation.observed;
  }

  /** A method may answer an abort by returning. Only a value from before it proves anything. */
  private wasAbortedEarly(): boolean {
    return this.wasAborted() && this.firstValueAt === undefined;
  }

  private outcomeOf(error: unknown): Outcome | undefined {
    if (error === WITHDRAWN || this.judged) return undefined;
    return !this.wasAborted() && this.host.countsAsFailure(error) ? 'failure' : 'ignored';
  }

  gave(): void {
    this.firstValueAt ??= this.host.clock.now();
    if (this.deadline) this.host.deadlines?.remove(this.deadline);
    // A stream may never end, and the circuit cannot wait for that.
    if (this.phase.state === 'half-open') this.judge('success');
  }

  resumed(): void {
    if (!this.inner.cancellation.cancelled) this.deadline = this.host.deadlines?.add(this);
  }

  private finish(outcome: Outcome | undefined): void {
    if (this.deadline) this.host.deadlines?.remove(this.deadline);
    this.judge(outcome);
  }

  /** With no outcome, the call is undone: it gives its place back and shows in no count. */
  private judge(outcome: Outcome | undefined): void {
    if (this.judged) return;
    this.judged = true;
    const { clock, counters } = this.host;
    const now = clock.now();
    const latencyMs = (this.firstValueAt ?? now) - this.startedAt;
    if (outcome) {
      counters.record(outcome, latencyMs);
      if (this.phase.state === 'half-open') counters.probes++;
    }
    this.circuit.settle(this.phase, outcome ?? 'ignored', latencyMs, now);
    this.onVerdict?.(outcome ?? 'ignored');
  }
}
