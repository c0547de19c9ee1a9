import type { Worker, WorkerOptions } from 'bullmq';
import { Cancellation } from '../../core/cancellation.js';
import type { Timer } from '../../core/clock.js';
import type { Environment } from '../../core/environment.js';
import { loadPeer } from '../../core/optional-peer.js';
import { ignore } from '../../core/promises.js';
import type { QueueSettings } from '../../policies/backpressure/backpressure.settings.js';
import type { QueueCounters } from '../../policies/backpressure/outcome.js';
import { Heartbeat } from '../../redis/heartbeat.js';
import { isCluster, isConnected, reconnect, type RedisClient } from '../../redis/redis-clients.js';
import type { RedisConnection } from '../../redis/redis-connection.js';
import { RedisStores } from '../../redis/redis-stores.js';
import { loadClassTransformer } from '../class-transformer.js';
import type { JobHost } from '../job-run.js';
import { readScripts, signsOfJobs, unknownLayout, withoutCopies } from './bullmq-internals.js';
import type { JobStore } from './job-store.js';
import { COUNT_KEYS, queueScripts, type QueueScripts } from './lua/scripts.js';
import { loadTransportErrors } from './stored-error.js';
import { Quarantine } from './quarantine.js';
import { mismatchIn, tryOutBullMq } from './trial.js';

const PLACE = '@Backpressure({ durable: true })';
const SWEEP_EVERY_MS = 5000;
/** A Redis that stops answering must not stop the boot. */
const LONGEST_TRIAL_MS = 3000;

/** What the parts of one durable queue share. */
export interface QueueContext extends JobHost {
  readonly backend: BullMqBackend;
  readonly counts: QueueCounters;
  readonly store: JobStore;
  settings: QueueSettings;
  phase: 'serving' | 'draining' | 'closed';
  /** Makes an idle queue look at Redis again. */
  wake(): void;
}

/** Rejects if BullMQ is missing, or is not one whose jobs we can count. It needs no Redis. */
async function load(): Promise<{ bullmq: typeof import('bullmq'); scripts: QueueScripts }> {
  const bullmq = await loadPeer('bullmq', PLACE);
  await Promise.all([loadTransportErrors(), loadClassTransformer()]);
  return { bullmq, scripts: queueScripts(await readScripts(bullmq.Queue, PLACE)) };
}

/** What all of an application's durable queues share: BullMQ, its one connection, and the sweep. */
export class BullMqBackend {
  readonly redis: RedisConnection;
  readonly queues = new Map<string, QueueContext>();
  /** Those that are empty, and send Redis nothing. */
  readonly idleQueues = new Set<QueueContext>();
  readonly quarantine = new Quarantine();
  private loaded: ReturnType<typeof load> | undefined;
  private started: Promise<void> | undefined;
  private connection: Promise<RedisClient> | undefined;
  private heartbeat: Heartbeat<RedisClient> | undefined;
  private readonly workers: Worker[] = [];
  private sweepTimer: Timer;
  private sweeps = 0;

  constructor(environment: Environment) {
    this.redis = environment.service(RedisStores).queueRedis as RedisConnection;
    this.sweepTimer = this.redis.clock.setTimer(this.sweep, SWEEP_EVERY_MS);
  }

  readonly load = (): ReturnType<typeof load> => (this.loaded ??= load());

  /** Rejects if our scripts do not work with the installed BullMQ. It does not need Redis to be up. */
  start(): Promise<void> {
    return (this.started ??= this.check());
  }

  /** A worker with no processor, from which jobs are fetched by hand. */
  async openWorker(name: string, options: Omit<WorkerOptions, 'connection'>): Promise<Worker> {
    const { bullmq } = await this.load();
    const connection = await (this.connection ??= this.connect());
    const shared = { connection, prefix: this.redis.prefix, skipVersionCheck: true };
    const worker = new bullmq.Worker(name, null, { ...options, ...shared });
    this.workers.push(worker);
    return worker;
  }

  /** Called after the queues have closed. */
  async stopWork(): Promise<void> {
    this.sweepTimer.cancel();
    const connection = await this.connection?.catch(ignore);
    this.heartbeat?.stop();
    await Promise.all(this.workers.map((worker) => worker.close(true)));
    connection?.disconnect();
  }

  /**
   * Our own adds wake a queue by a message. This finds those of other tools, and has old results
   * forgotten, at a cost that does not grow with the number of queues.
   */
  private readonly sweep = (): void => {
    const { redis } = this;
    this.sweepTimer = redis.clock.setTimer(this.sweep, SWEEP_EVERY_MS);
    const idle = [...this.idleQueues].filter(({ store }) => store.reachable);
    idle.find(({ store }) => store.upkeepDueAt <= redis.clock.now())?.wake();

    const next = idle[this.sweeps++ % idle.length];
    if (!next) return;
    // On Cluster, each queue has a slot of its own, and so its own turn.
    const queues = redis.isCluster ? [next] : idle;
    const keys = queues.flatMap(({ store }) => signsOfJobs(store.address.base));
    redis.run(COUNT_KEYS, keys, [], next.store.timeoutMs).then((found) => {
      if (found) for (const queue of queues) queue.wake();
    }, ignore);
  };

  private async check(): Promise<void> {
    await Promise.all([this.load(), this.redis.start()]);
    if (!this.redis.available) return;
    const giveUp = new Cancellation();
    const timer = this.redis.clock.setTimer(giveUp.cancel.bind(giveUp), LONGEST_TRIAL_MS, true);
    const mismatch = await giveUp.race(tryOutBullMq(this).catch(mismatchIn));
    timer.cancel();
    if (mismatch) throw unknownLayout(PLACE, mismatch);
  }

  private async connect(): Promise<RedisClient> {
    const { redis } = this;
    // A worker's commands wait out an outage: its locks make them safe to send late or twice.
    const connection = await redis.duplicate({
      maxRetriesPerRequest: null,
      autoResendUnfulfilledCommands: true,
      reconnectOnError: ({ message }) => (message.includes('READONLY') ? 2 : false),
    });
    const cluster = isCluster(connection) ? connection : undefined;
    redis.onRecovery(() => {
      if (cluster?.status === 'ready') cluster.refreshSlotsCache();
    });
    this.heartbeat = new Heartbeat<RedisClient>(redis.clock, {
      // While Redis itself is down, silence says nothing, and a resend could take a job twice.
      connections: () =>
        (redis.available ? (cluster?.nodes('master') ?? [connection]) : []).filter(isConnected),
      isBusy: () => this.idleQueues.size < this.queues.size,
      ping: (client) => client.ping(),
      replace: (client) => {
        // A Cluster opens another connection to the node by itself.
        if (cluster) client.disconnect();
        else reconnect(client);
      },
    });
    return withoutCopies(connection);
  }
}
