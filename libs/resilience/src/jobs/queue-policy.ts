import { Call, type Next } from '../core/calls/call.js';
import { currentContext } from '../core/calls/context.js';
import { methodStandingFor } from '../core/calls/pipeline.js';
import { Timeout } from '../core/calls/timeout.js';
import { ResilienceConfigError } from '../core/config-error.js';
import { digest } from '../core/digest.js';
import type { Environment } from '../core/environment.js';
import { CallTimeoutError, type ResilienceError } from '../core/errors.js';
import { keyText } from '../core/key-text.js';
import { parseOptions, wholeNumber } from '../core/option-schemas.js';
import {
  ORDER,
  type PolicyIdentity,
  type ProtectedMethod,
  type RawOptions,
  type Stage,
} from '../core/policy.js';
import {
  parseUseSettings,
  type QueueSettings,
} from '../policies/backpressure/backpressure.settings.js';
import { delayOf, optionArguments, placeBy } from '../policies/backpressure/placement.js';
import type { QueueStats } from '../policies/backpressure/queue.js';
import type { AcceptedJob, FailedJob, JobView } from './job.js';
import { MemoryQueue } from './memory-queue.js';
import type { JobKeys, Queue, QueuedMethod } from './queue.js';

interface Member {
  readonly method: ProtectedMethod;
  readonly accept: (call: Call) => Promise<AcceptedJob>;
}

/** Enough to name in an error. `Policies.wrap` may add one for every request. */
const MOST_MEMBERS = 10;
const listLimit = wholeNumber(1, 1000);

/** One queue, of either kind, and the methods that it protects. */
export class QueuePolicy {
  /** Whether any method has callers that wait for its result. */
  isAwaited = false;
  private readonly members: Member[] = [];

  constructor(
    readonly identity: PolicyIdentity,
    public settings: QueueSettings,
    readonly queue: Queue,
    private readonly environment: Environment,
  ) {
    environment.add(queue);
  }

  stage(use: RawOptions, method: ProtectedMethod): Stage {
    const { queue } = this;
    const { priority, respond } = parseUseSettings(this.settings, use, method.name);
    this.isAwaited ||= respond === 'result' && !method.unattended;
    const place = placeBy(priority, this, method);
    let target: QueuedMethod;

    const accept = (call: Call) => this.accept(target, call, place);
    const submit = async (call: Call): Promise<unknown> => {
      // A call that finds a free slot starts at once, so that its caller can be given its stream.
      const placement = place(call);
      const placed = placement instanceof Promise ? await placement : placement;
      if (call.isCancelled) queue.counts.add('cancelled');
      call.throwIfCancelled();
      return await queue.submit(target, call, placed);
    };
    return {
      order: ORDER.queue,
      run: respond === 'accepted' ? accept : submit,
      attach: (next) => {
        target = { method, run: (call) => this.runInTime(call, next, method) };
        queue.attach?.(target);
        if (this.members.length < MOST_MEMBERS) this.members.push({ method, accept });
      },
    };
  }

  /** Whether a method with this use resolves with `{ jobId }` in place of its result. */
  answersAccepted(use: RawOptions): boolean {
    return parseUseSettings(this.settings, use, this.identity.place).respond === 'accepted';
  }

  /** Refuses a request before its body is read, but only if nothing in it could find it a place. */
  refusalAhead(use: RawOptions, method: ProtectedMethod): ResilienceError | undefined {
    const { key, fairBy, idempotencyKey, overflow } = this.settings;
    const { priority = method.priority ?? 'normal' } = parseUseSettings(
      this.settings,
      use,
      method.name,
    );
    if (key ?? fairBy ?? idempotencyKey) return undefined;
    if (typeof priority === 'function' || overflow === 'drop-oldest') return undefined;
    return this.queue.refusalAhead?.(priority);
  }

  /** Accepts a job for the queue's one method. */
  async enqueue(args: unknown[]): Promise<AcceptedJob> {
    const [member = this.absentMember(), another] = this.members;
    if (another) {
      const names = this.members.map(({ method }) => method.name).join(', ');
      throw this.misuse(
        `cannot enqueue: several methods share it (${names}); give each its own queue`,
      );
    }
    const { method, accept } = member;
    const self = method.singleton();
    if (!self) throw this.misuse(`cannot enqueue: the class of ${method.name} is not a singleton`);
    const call = new Call(self, args);
    const outer = currentContext()?.call;
    if (outer) call.inherit(outer);
    call.priority = method.priority ?? call.priority;
    return accept(call);
  }

  async job(id: string, askedBy: unknown): Promise<JobView | undefined> {
    const asker = keyText(askedBy, this.place, 'owner');
    if (this.settings.owner && !asker) {
      throw this.misuse(
        'its jobs have owners, so say who asks: job(id, { owner }) or cancel(id, { owner })',
      );
    }
    if (asker && !this.settings.owner) {
      throw this.misuse('job(id, { owner }) needs the owner option, or anyone could read any job');
    }
    const stored = await this.queue.job(id);
    if (!stored) return undefined;
    const { owner, ...view } = stored;
    return !asker || owner === digest(asker) ? view : undefined;
  }

  async cancel(id: string, askedBy: unknown): Promise<boolean> {
    return (await this.job(id, askedBy)) !== undefined && this.queue.cancel(id);
  }

  async failed(limit: unknown = 100): Promise<FailedJob[]> {
    const most = parseOptions(listLimit, limit, `${this.place}: failed({ limit })`);
    return this.queue.failed(most);
  }

  retry(id: string): Promise<boolean> {
    return this.queue.retry(id);
  }

  /** Calls are still admitted, and this instance starts none. */
  pause(): void {
    this.queue.setPaused(true);
  }

  resume(): void {
    this.queue.setPaused(false);
  }

  update(settings: QueueSettings): void {
    this.settings = settings;
    this.queue.update(settings);
  }

  stats(): QueueStats {
    return this.queue.lastKnownStats();
  }

  freshStats(): Promise<QueueStats> {
    return this.queue.stats();
  }

  private async accept(
    target: QueuedMethod,
    call: Call,
    place: ReturnType<typeof placeBy>,
    delayMs = delayOf(call, target.method, this.settings, this.environment.clock),
  ): Promise<AcceptedJob> {
    const terms = { ...this.keysOf(call, target.method), delayMs };
    const placement = place(call);
    const placed = placement instanceof Promise ? await placement : placement;
    return { jobId: await this.queue.enqueue(target, call, placed, terms) };
  }

  /** Stands for a method that is in another process, or that a test has replaced. */
  private absentMember(): Member {
    const { identity, settings, environment, queue } = this;
    if (!settings.durable && !environment.settings.isTest) {
      const cause = 'no method has @Backpressure with this name, or init() has not run yet';
      throw this.misuse(`cannot enqueue: ${cause}`);
    }
    const { name } = identity;
    const standIn = methodStandingFor({ name, key: name, uses: [], parameterCount: 0 });
    const method = { ...standIn, singleton: () => this };
    const target = { method, run: () => Promise.reject(this.misuse('has no method to run')) };
    const place = placeBy(settings.priority, this, method);
    // In memory no other process can take the job, so it stays waiting.
    const delayMs = queue instanceof MemoryQueue ? Infinity : undefined;
    return { method, accept: (call) => this.accept(target, call, place, delayMs) };
  }

  private runInTime(call: Call, next: Next, method: ProtectedMethod): Promise<unknown> {
    const { identity, settings } = this;
    if (settings.timeoutMs === undefined) return next(call);
    const { clock, events } = this.environment;
    const timedOut = (): CallTimeoutError => {
      events.refused(identity.name, 'timeout');
      return new CallTimeoutError(identity.publicName);
    };
    const gaveUp = events.failed.bind(events, method.name);
    return new Timeout(call, { clock, timedOut, gaveUp }, settings.timeoutMs).run(next);
  }

  private keysOf(call: Call, method: ProtectedMethod): JobKeys {
    const args = optionArguments(call, method);
    const read = (option: keyof JobKeys): string => {
      const value = args && this.settings[option]?.(...args);
      // `isSignedIn && user.id` gives `false`, which must not be an owner that strangers share.
      return (value !== false && keyText(value, method.name, option)) || '';
    };
    const owner = read('owner');
    if (this.settings.owner && !owner) {
      const cause = args ? 'owner returned nothing' : 'owner needs a request, and there is none';
      throw new ResilienceConfigError(method.name, `${cause}, so nobody could look the job up`);
    }
    const key = read('idempotencyKey');
    return {
      owner: owner ? digest(owner) : undefined,
      idempotencyKey: key ? digest(JSON.stringify([owner, key])) : undefined,
    };
  }

  private get place(): string {
    return `Queue '${this.identity.name}'`;
  }

  private misuse(cause: string): Error {
    return new ResilienceConfigError(this.place, cause);
  }
}
