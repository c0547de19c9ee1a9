import { performance } from 'node:perf_hooks';
import type { Call } from '../../core/calls/call.js';
import type { Timer } from '../../core/clock.js';
import {
  CallTimeoutError,
  OverloadedError,
  StoreUnavailableError,
  type ResilienceError,
} from '../../core/errors.js';
import type { ProtectedMethod } from '../../core/policy.js';
import { deferred, ignore, type Deferred } from '../../core/promises.js';
import { RECURSION_WAIT_MS } from '../../policies/backpressure/waiting/wait-limits.js';
import { newJobId } from '../job.js';
import type { QueueContext } from './bullmq-backend.js';
import { resultFrom } from './envelope.js';
import { jobBatcher } from './job-batcher.js';
import type { JobResult, JobStatus, Withdrawal } from './job-store.js';
import { errorFrom } from './stored-error.js';

/**
 * `unserved`: no worker is there to start it. `interrupted`: its worker died and no other is there.
 * `missing`: Redis no longer has it. `unreachable`: Redis cannot be asked.
 */
type Trouble = 'unserved' | 'interrupted' | 'missing' | 'unreachable';

interface Caller {
  readonly id: string;
  readonly done: Deferred<unknown>;
  readonly call: Call;
  readonly maxWaitMs: number | undefined;
  /** Redis has confirmed the add. */
  stored: boolean;
  /** What keeps the job from ending, and since when. */
  trouble?: { readonly kind: Trouble; readonly since: number };
  readonly timers: Timer[];
}

const IDS_AT_ONCE = 200;
/** The message of a job that was finished and forgotten at once may be on its way. */
const MISSING_FOR_MS = 500;
const UNREACHABLE_FOR_MS = 3000;

/** This instance's callers that await a job's result, wherever the job runs. */
export class AwaitingCallers {
  readonly topic = `reply:${newJobId()}`;
  private readonly callers = new Map<string, Caller>();
  private readonly withdrawals = jobBatcher<Withdrawal>(async (batch) => {
    await this.context.store.withdraw(batch).catch(ignore);
  });

  constructor(private readonly context: QueueContext) {}

  get size(): number {
    return this.callers.size;
  }

  has(id: string): boolean {
    return this.callers.has(id);
  }

  listen(): void {
    this.context.store.subscribe(this.topic, (message) => {
      const [id = '', state = ''] = message.split(' ', 2);
      this.settle(id, [state as JobResult[0], message.slice(id.length + state.length + 2)]);
    });
  }

  /** `added` settles as the job's add does. The result may arrive before it. */
  await(
    id: string,
    added: Promise<unknown>,
    call: Call,
    method: ProtectedMethod,
  ): Promise<unknown> {
    const { settings, environment, identity } = this.context;
    const done = deferred<unknown>();
    const maxWaitMs = call.patient ? settings.jobMaxWaitMs : settings.maxWaitMs;
    const caller: Caller = { id, done, call, maxWaitMs, stored: false, timers: [] };
    const expireAfter = (waitMs: number, isDue = (): boolean => true): void => {
      const expire = (): void => {
        if (isDue()) this.withdrawals.add([id, 'expired']);
      };
      caller.timers.push(environment.clock.setTimer(expire, waitMs));
    };
    const isRecursive = (): boolean => call.holds?.find(identity, Object) !== undefined;
    // A write that has begun goes on to its end, whatever becomes of its request.
    const isWrite = method.access === 'write' && method.signalIndex === undefined;
    const onStored = (): void => {
      if (!this.callers.has(id)) return;
      caller.stored = true;
      if (maxWaitMs) expireAfter(maxWaitMs);
      if (isRecursive()) expireAfter(settings.maxWaitMs ?? RECURSION_WAIT_MS, isRecursive);
      call.onCancel((reason) => {
        if (!this.callers.has(id)) return;
        this.withdrawals.add([id, isWrite ? 'left' : 'cancelled']);
        if (isWrite) this.take(id)?.done.reject(reason);
      });
    };
    this.callers.set(id, caller);
    added.then(onStored, (error: unknown) => this.take(id)?.done.reject(error));
    return done.promise;
  }

  settle(id: string, [state, text]: JobResult): void {
    const caller = this.take(id);
    if (!caller) return;
    const { identity, store } = this.context;
    const { done, call } = caller;
    try {
      if (state === 'completed') done.resolve(resultFrom(text));
      else if (call.isCancelled) done.reject(call.reason);
      else done.reject(errorFrom(text, identity.publicName, store.retryAfterMs));
    } catch (error) {
      done.reject(error);
    }
  }

  /** Looks the jobs up, so that no lost message, job, worker or Redis makes a wait endless. */
  async check(): Promise<void> {
    const callers = [...this.callers.values()].filter(({ stored }) => stored);
    for (const some of inParts(callers)) {
      const askedAt = performance.now();
      const statuses = await this.context.store.lookUp(some.map(({ id }) => id)).catch(ignore);
      some.forEach((caller, index) => {
        this.judge(caller, statuses?.[index], askedAt);
      });
    }
  }

  /** A job that has not started is taken back. Any other goes on, and its caller gets its id. */
  async close(): Promise<void> {
    const { identity, store } = this.context;
    const callers = [...this.callers.keys()].flatMap((id) => this.take(id) ?? []);
    const withdrawn = await Promise.all(
      inParts(callers).map((some) =>
        store.withdraw(some.map(({ id }) => [id, 'left'])).catch(ignore),
      ),
    );
    const unstarted = new Set(withdrawn.flat());
    for (const caller of callers) {
      const id = unstarted.has(caller.id) ? undefined : caller.id;
      this.refuse(caller, new OverloadedError('shutting_down', identity.publicName, undefined, id));
    }
    await this.withdrawals.flush();
  }

  private judge(caller: Caller, status: JobStatus | undefined, askedAt: number): void {
    const { id, trouble } = caller;
    const { state, text = '' } = status ?? {};
    if (state === 'completed' || state === 'failed') this.settle(id, [state, text]);
    if (!this.callers.has(id)) return;
    if (caller.call.isCancelled) this.withdrawals.add([id, 'cancelled']);
    const kind = troubleOf(status);
    if (kind !== trouble?.kind) caller.trouble = kind && { kind, since: askedAt };
    else if (trouble && askedAt - trouble.since >= this.patienceMs(caller, trouble.kind)) {
      this.giveUp(id, trouble.kind);
    }
  }

  private patienceMs({ maxWaitMs }: Caller, trouble: Trouble): number {
    if (trouble === 'missing') return MISSING_FOR_MS;
    if (trouble === 'unreachable') return UNREACHABLE_FOR_MS;
    const forWorkerMs = Math.max(maxWaitMs ?? 0, 2 * this.context.settings.stallTimeoutMs);
    return trouble === 'unserved' ? (maxWaitMs ?? forWorkerMs) : forWorkerMs;
  }

  private giveUp(id: string, trouble: Trouble): void {
    const Refusal = trouble === 'interrupted' ? CallTimeoutError : StoreUnavailableError;
    if (trouble === 'unserved') this.withdrawals.add([id, 'expired']);
    else this.refuse(this.take(id), new Refusal(this.context.identity.publicName, undefined, id));
  }

  private refuse(caller: Caller | undefined, error: ResilienceError): void {
    const { environment, identity } = this.context;
    environment.events.refused(identity.name, error.code);
    caller?.done.reject(error);
  }

  private take(id: string): Caller | undefined {
    const caller = this.callers.get(id);
    this.callers.delete(id);
    for (const timer of caller?.timers ?? []) timer.cancel();
    return caller;
  }
}

function inParts(callers: Caller[]): Caller[][] {
  return Array.from({ length: Math.ceil(callers.length / IDS_AT_ONCE) }, (_, part) =>
    callers.slice(part * IDS_AT_ONCE, (part + 1) * IDS_AT_ONCE),
  );
}

function troubleOf(status: JobStatus | undefined): Trouble | undefined {
  if (!status) return 'unreachable';
  const { state, hasStarted } = status;
  if (state === 'stranded') return hasStarted ? 'interrupted' : 'unserved';
  return state === 'missing' ? state : undefined;
}
