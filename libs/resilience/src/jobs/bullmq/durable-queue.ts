import type { Call } from '../../core/calls/call.js';
import { ResilienceConfigError } from '../../core/config-error.js';
import type { Environment } from '../../core/environment.js';
import { StoreUnavailableError } from '../../core/errors.js';
import type { PolicyIdentity, ProtectedMethod } from '../../core/policy.js';
import { ignore } from '../../core/promises.js';
import type { QueueSettings } from '../../policies/backpressure/backpressure.settings.js';
import { QueueCounters } from '../../policies/backpressure/outcome.js';
import type { Placement, QueueStats } from '../../policies/backpressure/queue.js';
import { RedisStores } from '../../redis/redis-stores.js';
import { JobWaits } from '../job-waits.js';
import { newJobId, toJobError, type FailedJob, type JobView } from '../job.js';
import type { JobTerms, Queue, QueuedMethod, StoredJob } from '../queue.js';
import { AwaitingCallers } from './awaiting-callers.js';
import { BullMqBackend, type QueueContext } from './bullmq-backend.js';
import { resultFrom } from './envelope.js';
import { JobRunner } from './job-runner.js';
import { JobStore, limitsOf, type JobStatus, type RetiredJob } from './job-store.js';
import { JobWorker } from './job-worker.js';
import { Producer } from './producer.js';
import { errorFrom } from './stored-error.js';

const UPKEEP_EVERY_MS = 500;

/** Any other text could name one of the queue's own keys. */
const JOB_ID = /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/;

/** A queue whose calls are BullMQ jobs. */
export class DurableQueue implements Queue {
  readonly counts = new QueueCounters();
  private readonly context: QueueContext;
  private readonly producer: Producer;
  private readonly callers: AwaitingCallers;
  private target: QueuedMethod | undefined;
  private worker: JobWorker | undefined;
  private isListening = false;
  private isPaused = false;
  /** One that comes while upkeep asks Redis may be newer than the answer. */
  private signsOfWork = 0;

  constructor(identity: PolicyIdentity, settings: QueueSettings, environment: Environment) {
    if (!environment.service(RedisStores).queueRedis) {
      const cause = 'durable needs Redis: give ResilienceModule the option redis or queueRedis';
      throw new ResilienceConfigError(identity.place, cause);
    }
    const { counts, wake, retired, due } = this;
    const backend = environment.service(BullMqBackend);
    const { redis, load } = backend;
    const store = new JobStore(redis, load, identity.publicName, limitsOf(settings), {
      retired,
      due,
    });
    const { clock, events } = environment;
    const waits = new JobWaits(clock, () => store.share, events.failed.bind(events, identity.name));
    const phase = 'serving';
    this.context = { environment, backend, identity, counts, store, waits, settings, phase, wake };
    this.producer = new Producer(this.context);
    this.callers = new AwaitingCallers(this.context);
    backend.queues.set(identity.name, this.context);
    backend.idleQueues.add(this.context);
  }

  get busy(): boolean {
    return this.context.phase !== 'closed' && (this.producer.busy || this.worker?.busy === true);
  }

  /** A stored job has only its arguments with which to find and run the method. */
  attach(target: QueuedMethod): void {
    const { name, takesHttpObjects } = target.method;
    if (this.target) {
      const cause = `the durable queue '${this.context.identity.name}' already runs ${this.target.method.name}`;
      throw new ResilienceConfigError(name, `${cause}; give each method its own queue`);
    }
    if (takesHttpObjects) {
      const cause = 'a durable job has no request or response';
      throw new ResilienceConfigError(
        name,
        `${cause}, so it cannot take @Req(), @Res() or @Next()`,
      );
    }
    this.target = target;
  }

  submit({ method }: QueuedMethod, call: Call, placement: Placement): Promise<unknown> {
    // A call may come before the application starts its queues.
    this.listen();
    const id = newJobId();
    const added = this.producer.add({ id, method, call, placement, replyTo: this.callers.topic });
    const result = this.callers.await(id, added, call, method);
    this.wake();
    return result;
  }

  enqueue(
    { method }: QueuedMethod,
    call: Call,
    placement: Placement,
    terms: JobTerms,
  ): Promise<string> {
    return this.producer.add({ id: newJobId(), method, call, placement, terms });
  }

  async job(id: string): Promise<StoredJob | undefined> {
    if (!JOB_ID.test(id)) return undefined;
    const [status] = await this.context.store.lookUp([id]).catch(this.unavailable);
    if (!status || status.state === 'missing') return undefined;
    const { attempts = 0, progress, dueAt, owner } = status;
    const ending = this.outcomeOf(status);
    return {
      ...ending,
      attempts,
      ...(progress !== undefined && { progress: JSON.parse(progress) as unknown }),
      ...(dueAt !== undefined && ending.state === 'waiting' && { nextRunAt: dueAt }),
      owner,
    };
  }

  async cancel(id: string): Promise<boolean> {
    const cancelled = await this.context.store
      .withdraw([[id, 'cancelled']])
      .catch(this.unavailable);
    return cancelled.length > 0;
  }

  async failed(limit: number): Promise<FailedJob[]> {
    const { store, identity } = this.context;
    const jobs = await store.listFailed(limit).catch(this.unavailable);
    return jobs.map(([jobId, reason, failedAt]) => ({
      jobId,
      error: toJobError(errorFrom(reason, identity.publicName)),
      failedAt,
    }));
  }

  async retry(id: string): Promise<boolean> {
    const { store } = this.context;
    const payload = JOB_ID.test(id) && (await store.readFailed(id).catch(this.unavailable));
    return payload ? this.producer.retry(id, payload) : false;
  }

  setPaused(paused: boolean): void {
    if (this.isPaused === paused) return;
    this.isPaused = paused;
    void this.briefWorker();
  }

  update(settings: QueueSettings): void {
    this.context.store.setLimits(limitsOf(settings));
    this.context.settings = settings;
    void this.briefWorker();
  }

  async stats(): Promise<QueueStats> {
    const { store } = this.context;
    await store.upkeep().catch(this.unavailable);
    if (!store.isEmpty) this.wake();
    return this.lastKnownStats();
  }

  lastKnownStats(): QueueStats {
    const { identity, store, settings, waits } = this.context;
    return {
      name: identity.name,
      durable: true,
      shared: false,
      paused: this.isPaused,
      concurrency: settings.concurrency as number,
      maxDepth: settings.maxDepth,
      stale: !store.reachable,
      ...(settings.key && { keys: store.keys }),
      ...(waits.isHeldUp && { isHeldUp: true }),
      ...store.figures,
      ...this.counts.snapshot(),
    };
  }

  async start(): Promise<void> {
    const { backend } = this.context;
    if (this.target) singletonOf(this.target.method);
    await backend.start();
    this.listen();
  }

  async startWork(): Promise<void> {
    await this.start();
    const { context, target, callers } = this;
    if (!target || !context.settings.worker || this.worker || context.phase !== 'serving') return;
    const runner = new JobRunner(context, target, singletonOf(target.method), callers);
    this.worker = new JobWorker(context, runner, callers, () => this.isPaused);
    await this.briefWorker();
  }

  async drain(): Promise<void> {
    if (this.context.phase === 'serving') {
      this.context.phase = 'draining';
      void this.briefWorker();
    }
    if (this.isPaused) await this.callers.close();
  }

  async stopWork(): Promise<void> {
    this.context.phase = 'closed';
    const answered = this.producer.close().then(() => this.callers.close());
    await Promise.all([answered, this.worker?.close()]);
  }

  private outcomeOf({ state, text = '', cancelled }: JobStatus): Omit<JobView, 'attempts'> {
    if (cancelled) return { state: 'cancelled' };
    if (state === 'completed') return { state, result: resultFrom(text) };
    if (state !== 'failed') return { state: state === 'running' ? state : 'waiting' };
    const error = toJobError(errorFrom(text, this.context.identity.publicName));
    return { state: text === 'dropped' || text === 'expired' ? text : state, error };
  }

  private listen(): void {
    if (this.isListening) return;
    this.isListening = true;
    this.callers.listen();
    const onWork = (ready: string): void => {
      this.wake();
      this.worker?.take(Number(ready));
    };
    this.context.store.subscribe('wake', onWork, this.wake);
  }

  private async briefWorker(): Promise<void> {
    const { store, backend } = this.context;
    if (!this.worker) return;
    const isBriefed = await this.worker.upkeep().then(() => true, ignore);
    if (!isBriefed || !store.isEmpty) this.wake();
    else if (backend.idleQueues.has(this.context)) this.worker.rest();
  }

  private readonly wake = (): void => {
    this.signsOfWork++;
    const { phase, backend } = this.context;
    if (phase !== 'closed' && backend.idleQueues.delete(this.context)) void this.upkeep();
  };

  /** Repeats for as long as the queue has work. */
  private async upkeep(): Promise<void> {
    const { store, backend, phase } = this.context;
    if (phase === 'closed') return;
    const signsBefore = this.signsOfWork;
    const asking = store.reachable
      ? (this.worker ?? store).upkeep().then(() => true, ignore)
      : undefined;
    const [isKnown] = await Promise.all([asking, this.callers.check()]);
    const isQuiet = this.signsOfWork === signsBefore && this.callers.size === 0 && !this.busy;
    if (isKnown && store.isEmpty && isQuiet) {
      backend.idleQueues.add(this.context);
      this.worker?.rest();
    } else {
      backend.redis.clock.setTimer(() => void this.upkeep(), UPKEEP_EVERY_MS);
    }
  }

  private readonly due = (): void => {
    const { phase, store } = this.context;
    if (phase === 'serving' && store.reachable) store.upkeep().catch(ignore);
  };

  private readonly retired = ([jobId, state, heard]: RetiredJob): void => {
    const { environment, identity } = this.context;
    this.counts.add(state);
    if (state === 'cancelled') return;
    environment.events.refused(identity.name, state === 'expired' ? 'queue_timeout' : state);
    if (heard) return;
    const error = errorFrom(state, identity.publicName);
    environment.events.emit({ type: 'job', policy: identity.name, jobId, state, error });
  };

  private readonly unavailable = (cause: unknown): never => {
    throw Object.assign(new StoreUnavailableError(this.context.identity.publicName), { cause });
  };
}

function singletonOf(method: ProtectedMethod): object {
  const self = method.singleton();
  if (self) return self;
  throw new ResilienceConfigError(
    method.name,
    'a durable job runs on a singleton, but this class is request-scoped or transient, or depends on a request-scoped provider',
  );
}
