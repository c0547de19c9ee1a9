import { afterEach, beforeEach, expect, it } from '@jest/globals';
import { Redis } from 'ioredis';
import { StoreUnavailableError } from 'nestjs-breakwater';
import { bootJobs, outcomeOf, untilJob } from '../../support/durable-rig.js';
import { RedisServer } from '../../support/redis-server.js';
import { TcpProxy } from '../../support/tcp-proxy.js';
import { deferred, eventually, sleep } from '../../support/wait.js';

let server: RedisServer;

beforeEach(async () => {
  server = await RedisServer.start(['--appendonly', 'yes', '--appendfsync', 'always']);
});
afterEach(() => server.stop());

const boot = (options?, work?) => bootJobs({ redis: server.url, prefix: 'shop' }, options, work);
const works = (call) => eventually(async () => expect(await call('after')).toBe('after'), 20_000);

async function timed(work: Promise<unknown>): Promise<number> {
  const from = Date.now();
  await work;
  return Date.now() - from;
}

const OUTAGES = {
  stopped: [() => server.kill(), () => server.launch()],
  frozen: [() => server.freeze(), () => server.thaw()],
  'out of memory': [
    () => server.client.config('SET', 'maxmemory', '1'),
    () => server.client.config('SET', 'maxmemory', '0'),
  ],
};

it.each(Object.keys(OUTAGES))(
  'refuses promptly with Redis %s, and adds nothing later',
  async (kind) => {
    const [begin, end] = OUTAGES[kind];
    const ran = [];
    const { call, queue } = await boot({}, (input) => ran.push(input) && input);
    await call('before');
    await begin();
    const calls = Promise.all(
      [call('during'), queue.enqueue('during'), queue.stats()].map(outcomeOf),
    );
    expect(await timed(calls)).toBeLessThan(5000);
    expect((await calls).slice(0, 2)).toEqual(['store_unavailable', 'store_unavailable']);
    expect(await timed(outcomeOf(call('during')))).toBeLessThan(500);
    await end();
    await works(call);
    expect(ran).not.toContain('during');
    expect(await queue.stats()).toMatchObject({ depth: 0, deferred: 0 });
  },
);

it('boots with Redis stopped, and works once it is there', async () => {
  await server.kill();
  const { call } = await boot();
  const { code, jobId } = await call().catch((error) => error);
  expect([code, jobId]).toEqual(['store_unavailable', undefined]);
  await server.launch();
  await works(call);
});

it('carries on after SCRIPT FLUSH and FLUSHALL, with its concurrency', async () => {
  const { call } = await boot({ concurrency: 2 });
  await call(1);
  await server.client.script('FLUSH');
  await server.client.flushall();
  expect(await call(2)).toBe(2);
  expect(await server.client.hget('shop:jobs:meta', 'concurrency')).toBe('2');
});

it('finishes running and waiting jobs across a restart of Redis', async () => {
  const gate = deferred();
  const { queue } = await boot({ concurrency: 1 }, () => gate.promise);
  const jobs = [await queue.enqueue(), await queue.enqueue()];
  await eventually(async () => expect((await queue.stats()).running).toBe(1));
  await server.kill();
  gate.resolve();
  await server.launch();
  for (const { jobId } of jobs) {
    await eventually(async () => expect((await queue.job(jobId)).state).toBe('completed'));
  }
});

it("gives an awaiting caller the job's id when Redis stays away", async () => {
  const { call, queue } = await boot({ worker: false, maxWait: '1m' });
  const failure = call().catch((error) => error);
  await eventually(async () => expect((await queue.stats()).depth).toBe(1));
  await server.kill();
  const error = await failure;
  expect(error).toBeInstanceOf(StoreUnavailableError);
  await server.launch();
  await eventually(async () =>
    expect(await queue.job(error.jobId)).toEqual({ state: 'waiting', attempts: 0 }),
  );
});

it('names the job when the reply to its add is lost, and adds it once', async () => {
  const proxy = await TcpProxy.start(server.port);
  const { queue, close } = await bootJobs({ redis: proxy.url, prefix: 'shop' }, { worker: false });
  await queue.enqueue();
  const adding = queue.enqueue().catch((caught) => caught);
  proxy.replies = 'drop';
  const error = await adding;
  proxy.replies = 'pass';
  proxy.cut();
  expect(error.getResponse()).toMatchObject({ error: 'store_unavailable', jobId: error.jobId });
  await eventually(async () =>
    expect(await queue.job(error.jobId)).toEqual({ state: 'waiting', attempts: 0 }),
  );
  expect((await queue.stats()).depth).toBe(2);
  await close();
  await proxy.stop();
});

it('has a job wait for Redis to take its follow-up, and runs each once', async () => {
  const gate = deferred();
  const ran = [];
  const { queue } = await boot({}, async (input) => {
    ran.push(input);
    if (input === 'first') await gate.promise.then(() => queue.enqueue('follow-up'));
  });
  const job = await queue.enqueue('first');
  await eventually(() => expect(ran).toEqual(['first']));
  await server.kill();
  gate.resolve();
  await sleep(300);
  await server.launch();
  await untilJob(queue, job, { state: 'completed' });
  await eventually(() => expect(ran).toEqual(['first', 'follow-up']));
});

it('replaces connections that went silent', async () => {
  const proxy = await TcpProxy.start(server.port);
  const { call, close } = await bootJobs({ redis: proxy.url, prefix: 'shop' });
  await call();
  proxy.silence();
  await works(call);
  await close();
  await proxy.stop();
});

it.each(['stopped', 'frozen'])('closes promptly with Redis %s', async (kind) => {
  const gate = deferred();
  const { call, queue, close } = await boot({ concurrency: 1 }, () => gate.promise);
  const errors = Promise.all([call(), call()].map((result) => result.catch((error) => error)));
  await eventually(async () => expect(await queue.stats()).toMatchObject({ running: 1, depth: 1 }));
  await OUTAGES[kind][0]();
  gate.resolve();
  expect(await timed(close())).toBeLessThan(5000);
  const unknown = { code: 'store_unavailable', jobId: expect.any(String) };
  expect(await errors).toMatchObject([unknown, unknown]);
});

it("finishes admitted work at close, leaves waiting jobs, and spares the app's client", async () => {
  const redis = new Redis(server.url, { keyPrefix: 'app:' });
  const gate = deferred();
  const followUps = [];
  const { queue, close } = await bootJobs(
    { redis, prefix: 'shop' },
    { concurrency: 1 },
    async () => {
      await gate.promise;
      followUps.push(await queue.enqueue('follow-up'));
    },
  );
  await queue.enqueue();
  await eventually(async () => expect((await queue.stats()).running).toBe(1));
  const closing = close();
  await sleep(100);
  gate.resolve();
  await closing;
  expect(await redis.lrange('shop:jobs:wait', 0, -1)).toEqual([followUps[0].jobId]);
  expect(await redis.zcard('shop:jobs:completed')).toBe(1);
  await eventually(async () =>
    expect(await redis.info('clients')).toContain('connected_clients:1\r'),
  );
  redis.disconnect();
});

it('serves the callers that await its jobs before it closes', async () => {
  const { call, close } = await boot({ concurrency: 1 }, (input) => sleep(30, input));
  const results = Promise.all([1, 2, 3].map((input) => call(input)));
  await close();
  expect(await results).toEqual([1, 2, 3]);
});

it('runs a job that draining work awaits', async () => {
  const gate = deferred();
  const results = [];
  const { call, queue, close } = await boot({ concurrency: 2 }, async (input) => {
    if (input === 'outer') results.push(await gate.promise.then(() => call('inner')));
    return input;
  });
  await queue.enqueue('outer');
  await eventually(async () => expect((await queue.stats()).running).toBe(1));
  const closing = close();
  await sleep(100);
  gate.resolve();
  await closing;
  expect(results).toEqual(['inner']);
});

it('reports a result that Redis would not store, and runs the job again', async () => {
  let runs = 0;
  const { queue, eventsOf } = await boot({ stallTimeout: 500 }, async () => {
    if (++runs === 1) await server.client.del(await server.client.keys('*:lock'));
  });
  await untilJob(queue, await queue.enqueue(), { state: 'completed' });
  expect(runs).toBe(2);
  expect(eventsOf('failure')).toMatchObject([
    { source: 'jobs', error: { message: expect.stringContaining('Missing lock') } },
  ]);
});
