import { setTimeout as sleep } from 'node:timers/promises';
import type { Call } from '../../core/calls/call.js';
import { SystemClock, type Timer } from '../../core/clock.js';
import { StoreUnavailableError } from '../../core/errors.js';
import { newJobId } from '../job.js';
import type { JobView } from '../job.js';
import type { Placement } from '../../policies/backpressure/queue.js';
import type { Queue, QueuedMethod } from '../queue.js';
import type { QueueFigures as QueueStats } from '../../policies/backpressure/queue.js';
import type { QueueCounts } from '../../policies/backpressure/queue.js';
import { AwaitingCallers } from './awaiting-callers.js';
import type { BullMqLink } from './bullmq-link.js';
import { checkDurableMethod, singletonOf } from './check-method.js';
import { Consumer } from './consumer.js';
import { ignoreFailure, type DurableContext } from './durable-context.js';
import { viewOf } from './ending.js';
import { JobRunner } from './job-runner.js';
import type { LayoutCheck } from './layout-check.js';
import { Producer } from './producer.js';

const UPKEEP_EVERY_MS = 500;
const DRAIN_CHECK_MS = 10;

/** Any other text could name one of the queue's own keys. */
const JOB_ID = /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/;

/** A queue whose calls are BullMQ jobs. */
export class BullMqQueue implements Queue {
  readonly counts: QueueCounts;
  private readonly producer: Producer;
  private readonly callers: AwaitingCallers;
  /** Redis and the other instances keep real time, whatever the application's clock does. */
  private readonly realTime = new SystemClock();
  private target: QueuedMethod | undefined;
  private consumer: Consumer | undefined;
  private timer: Timer | undefined;
  private started: Promise<void> | undefined;
  private phase: 'serving' | 'draining' | 'closed' = 'serving';

  constructor(
    private readonly context: DurableContext,
    private readonly link: BullMqLink,
    private readonly layout: LayoutCheck,
  ) {
    this.counts = context.counts;
    this.producer = new Producer(context, layout);
    this.callers = new AwaitingCallers(context);
  }

  get busy(): boolean {
    if (this.phase === 'closed') return false;
    const awaited = this.callers.size > 0 && this.context.store.reachable;
    return awaited || this.producer.busy || (this.consumer?.busy ?? false);
  }

  attach(target: QueuedMethod): void {
    checkDurableMethod(this.context.identity, target.method, this.target?.method);
    this.target = target;
  }

  submit(
    { method }: QueuedMethod,
    { args, cancellation }: Call,
    placement: Placement,
  ): Promise<unknown> {
    if (cancellation.cancelled) {
      this.counts.cancelled++;
      return Promise.reject(cancellation.reason);
    }
    // A call may come before the application starts its queues.
    if (!this.started) this.connect().catch(ignoreFailure);
    const id = newJobId();
    const added = this.producer.add({ id, method, args, placement, replyTo: this.callers.topic });
    return this.callers.await(id, added, cancellation);
  }

  enqueue({ method }: QueuedMethod, { args }: Call, placement: Placement): Promise<string> {
    return this.producer.add({ id: newJobId(), method, args, placement });
  }

  async job(id: string): Promise<JobView | undefined> {
    if (!JOB_ID.test(id)) return undefined;
    const [sighting] = await this.context.store.lookUp([id]).catch(this.unavailable);
    if (!sighting || sighting[0] === 'missing') return undefined;
    if (sighting[0] === 'completed' || sighting[0] === 'failed') {
      return viewOf(sighting, this.context.identity.publicName);
    }
    return { state: sighting[0] === 'running' ? 'running' : 'waiting' };
  }

  async stats(): Promise<QueueStats> {
    await this.context.store.upkeep().catch(this.unavailable);
    return this.lastKnownStats();
  }

  lastKnownStats(): QueueStats {
    const { identity, store } = this.context;
    const { concurrency, maxDepth } = store.limits;
    const fixed = { name: identity.name, durable: true, concurrency, maxDepth };
    return { ...fixed, ...store.figures, ...this.counts };
  }

  async start(): Promise<void> {
    if (this.target) singletonOf(this.target.method);
    await this.connect();
  }

  async startWorker(): Promise<void> {
    await this.start();
    const { context, target } = this;
    if (!target || !context.settings.worker || this.consumer || this.phase !== 'serving') return;
    const runner = new JobRunner(context, target, singletonOf(target.method));
    this.consumer = new Consumer(context, this.link, runner, this.callers);
    await this.consumer.start();
  }

  async drain(): Promise<void> {
    if (this.phase === 'serving') this.phase = 'draining';
    this.steerWorker();
    while (this.busy) {
      await sleep(DRAIN_CHECK_MS);
      this.steerWorker();
    }
  }

  async close(): Promise<void> {
    this.phase = 'closed';
    this.timer?.cancel();
    const answered = this.producer.close().then(() => this.callers.close());
    await Promise.all([answered, this.consumer?.close()]);
  }

  private connect(): Promise<void> {
    return (this.started ??= this.open());
  }

  private async open(): Promise<void> {
    this.callers.listen();
    this.scheduleUpkeep();
    await Promise.all([this.context.store.redis.start(), this.link.open()]);
    await this.layout.verify();
  }

  /** A draining worker goes on while callers here await jobs, since it may be the only one. */
  private steerWorker(): void {
    if (this.phase === 'draining') this.consumer?.takeJobs(this.callers.size > 0);
  }

  private scheduleUpkeep(): void {
    if (this.phase === 'closed') return;
    this.timer = this.realTime.setTimer(() => void this.upkeep(), UPKEEP_EVERY_MS);
  }

  private async upkeep(): Promise<void> {
    const { store } = this.context;
    this.steerWorker();
    this.layout.verify().catch(ignoreFailure);
    const keeper = store.reachable ? (this.consumer ?? store) : undefined;
    await Promise.allSettled([keeper?.upkeep(), this.callers.check()]);
    this.scheduleUpkeep();
  }

  private readonly unavailable = (cause: unknown): never => {
    throw Object.assign(new StoreUnavailableError(this.context.identity.publicName), { cause });
  };
}
