import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { Queue } from 'bullmq';
import { countStatuses } from '../support/http-client.js';
import { RedisServer } from '../support/redis-server.js';
import { eventually } from '../support/wait.js';
import { ADAPTERS, atOnce, BOOT_TIMEOUT_MS, bootSample, inTurn, type Sample } from './sample.js';

const MAX_DEPTH = 10;

describe.each(ADAPTERS)('four instances of the sample on %s and one Redis', (adapter) => {
  let redis: RedisServer;
  let queue: Queue;
  let fleet: Sample[] = [];

  beforeAll(async () => {
    redis = await RedisServer.start();
    fleet = await atOnce(4, () => bootSample({ HTTP_ADAPTER: adapter, REDIS_URL: redis.url }));
    const connection = { host: '127.0.0.1', port: redis.port };
    queue = new Queue('exports', { connection, prefix: 'sample' });
    for (const { call } of fleet) {
      await eventually(async () => {
        const { stores } = (await call('GET /health/ready')).body.details.resilience;
        expect(stores).toEqual({ redis: 'up' });
      });
    }
  }, BOOT_TIMEOUT_MS);

  afterAll(async () => {
    await Promise.all([queue?.close(), ...fleet.map(({ stop }) => stop())]);
    await redis.stop();
  });

  it('admit 100 calls for products in all', async () => {
    const answers = await atOnce(4, (i) => inTurn(40, () => fleet[i].call('GET /products')));
    expect(countStatuses(answers.flat())).toEqual({ 200: 100, 429: 60 });
  });

  it('never have more than maxDepth exports waiting, and complete each accepted one', async () => {
    const depths: number[] = [];
    const produce = async (producer: Sample) => {
      const answer = await producer.call('POST /exports', { json: { rows: 100 } });
      const counts = await queue.getJobCounts('waiting', 'prioritized', 'delayed', 'active');
      // A job that is about to take a free one of the two slots is not waiting for room.
      depths.push(counts.waiting + counts.prioritized + counts.delayed - (2 - counts.active));
      return answer;
    };
    const answers = (await atOnce(12, (i) => inTurn(20, () => produce(fleet[i % 3])))).flat();
    expect(Math.max(...depths)).toBe(MAX_DEPTH);
    expect(Object.keys(countStatuses(answers))).toEqual(['202', '503']);

    for (const { body } of answers.filter(({ status }) => status === 202)) {
      await eventually(async () => {
        const job = await fleet[3].call(`GET /exports/${body.jobId}`);
        expect(job.body).toMatchObject({ state: 'completed', result: { rows: 100 } });
      });
    }
  }, 60_000);
});
