import { setTimeout as sleep } from 'node:timers/promises';
import type { Queue } from 'bullmq';
import { ResilienceConfigError } from '../../core/config-error.js';
import type { RedisConnection } from '../../redis/redis-connection.js';
import { newJobId } from '../job.js';
import type { BullMqLink } from './bullmq-link.js';
import { ignoreFailure } from './durable-context.js';
import { JobStore, type JobTraits } from './job-store.js';
import { addressOf } from './queue-address.js';

const LONGEST_BOOT_WAIT_MS = 2000;

const LIMITS = {
  concurrency: 1,
  maxDepth: 5,
  maxDeferred: 0,
  dropOldest: false,
  attempts: 1,
  keepMs: 1,
  keepCount: 1,
};

/** BullMQ adds one job of each kind, so the scripts must admit two more, which BullMQ must see. */
async function layoutsAgree(queue: Queue, store: JobStore): Promise<boolean> {
  const kinds = [{}, { priority: 1 }, { delay: 60_000 }];
  await queue.pause();
  await queue.addBulk(kinds.map((opts) => ({ name: 'theirs', data: {}, opts })));
  const traits = JSON.stringify({ name: 'ours', rank: 3 } satisfies JobTraits);
  const verdicts = await store.add(
    ['a', 'b', 'c'].map((id) => ({ id, payload: '"data"', traits })),
  );
  // BullMQ 5 keeps a paused queue's jobs in another list, and loses ours at this point.
  await queue.resume();
  const [job, count, concurrency] = await Promise.all([
    queue.getJob('a'),
    queue.count(),
    queue.getGlobalConcurrency(),
  ]);
  return verdicts === '110' && job?.data === 'data' && count === 5 && concurrency === 1;
}

/**
 * The scripts read and write BullMQ's keys. This proves, on a scratch queue, that the installed
 * BullMQ keeps its jobs where they count them.
 */
export class LayoutCheck {
  /** Once set, no job may be added. */
  mismatch: ResilienceConfigError | undefined;
  private proven = false;
  private attempt: Promise<void> | undefined;

  constructor(
    private readonly redis: RedisConnection,
    private readonly link: BullMqLink,
    private readonly place: string,
  ) {}

  /** Waits briefly for the proof. With Redis away, a later call makes it. */
  async verify(): Promise<void> {
    if (this.proven || !this.redis.available) return;
    this.attempt ??= this.prove().catch(() => (this.attempt = undefined));
    await Promise.race([this.attempt, sleep(LONGEST_BOOT_WAIT_MS, undefined, { ref: false })]);
    if (this.mismatch) throw this.mismatch;
  }

  private async prove(): Promise<void> {
    const { bullmq, connection } = await this.link.open();
    const address = addressOf(`layout-check-${newJobId()}`, this.redis);
    const queue = new bullmq.Queue(address.name, { connection, prefix: address.prefix });
    queue.on('error', ignoreFailure);
    const store = new JobStore(this.redis, address, LIMITS, ignoreFailure);
    try {
      this.proven = await layoutsAgree(queue, store);
      if (this.proven) return;
      this.mismatch = new ResilienceConfigError(
        this.place,
        'the installed bullmq stores jobs in a way that maxDepth cannot count. Run: npm install bullmq@6',
      );
    } finally {
      await queue.obliterate({ force: true }).finally(() => queue.close());
      // Upkeep of an empty queue removes the keys that BullMQ does not know.
      await store.upkeep();
    }
  }
}
