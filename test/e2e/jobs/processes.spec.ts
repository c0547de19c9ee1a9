import { afterEach, expect, it } from '@jest/globals';
import { bootJobs, untilJob, useJobsRedis } from '../../support/durable-rig.js';
import { freePort } from '../../support/free-port.js';
import { countStatuses, send } from '../../support/http-client.js';
import { startFixture, type Fixture } from '../../support/process.js';
import { RedisServer } from '../../support/redis-server.js';
import { eventually, sleep } from '../../support/wait.js';

const rig = useJobsRedis();
const fixtures: Promise<Fixture>[] = [];

afterEach(() =>
  Promise.allSettled(fixtures.splice(0).map(async (fixture) => (await fixture).stop())),
);

/** With no `server`, the process is only a worker. */
function start(queue: object, server = '', resilience: object = rig.resilience) {
  const env = {
    SERVER: server,
    QUEUE: JSON.stringify(queue),
    RESILIENCE: JSON.stringify(resilience),
  };
  fixtures.push(startFixture('durable-instance', env));
  return fixtures.at(-1);
}

it('holds depth and concurrency under a flood from three processes', async () => {
  const options = { maxDepth: 10, concurrency: 3 };
  const producers = await Promise.all(
    ['express', 'fastify', 'fastify'].map((server) => start({ ...options, worker: false }, server)),
  );
  const post = ({ ready }: Fixture) => send(ready.url, 'POST', '/exports', { json: { runMs: 40 } });
  const wave = () =>
    Promise.all(producers.flatMap((one) => Array.from({ length: 20 }, () => post(one))));
  const answers = await wave();
  expect(countStatuses(answers)).toEqual({ 202: 10, 503: 50 });

  const tools = rig.bullmq();
  await tools.pause();
  await Promise.all([start(options), start(options)]);
  await tools.resume();
  let flooding = true;
  const depths = [];
  const watching = (async () => {
    while (flooding) depths.push(await tools.count());
  })();
  for (let round = 0; round < 10; round++) answers.push(...(await wave()));
  flooding = false;
  await watching;
  expect(Math.max(...depths)).toBe(10);
  expect(Object.keys(countStatuses(answers))).toEqual(['202', '503']);

  const { queue } = await rig.boot({ ...options, worker: false });
  const ids = answers.flatMap(({ body }) => (body.jobId ? [body.jobId] : []));
  const runs: any[] = await eventually(async () => {
    const views = await Promise.all(ids.map((id) => queue.job(id)));
    expect(views.filter(({ state }) => state !== 'completed')).toEqual([]);
    return views.map(({ result }) => result);
  });
  const overlaps = runs.map(
    ({ from }) => runs.filter((run) => run.from <= from && from < run.to).length,
  );
  expect(Math.max(...overlaps)).toBe(3);
  expect(new Set(runs.map(({ pid }) => pid)).size).toBe(2);
}, 90_000);

it("runs a killed worker's job again, and its caller gets the result", async () => {
  const options = { stallTimeout: 1000, maxWait: '20s' };
  const first = await start(options);
  const { call, queue } = await rig.boot({ ...options, worker: false });
  const result = call({ runMs: 1500 });
  await eventually(async () => expect((await queue.stats()).running).toBe(1));
  await first.stop('SIGKILL');
  const second = await start(options);
  expect((await result).pid).toBe(second.child.pid);
}, 60_000);

it('fails a job that has killed three workers, and none of its neighbours', async () => {
  const options = { stallTimeout: 1000 };
  const { queue } = await rig.boot({ ...options, worker: false });
  const inputs = Array.from({ length: 20 }, (_, n) => ({
    runMs: n === 3 ? 100 : 300,
    crash: n === 3,
  }));
  const jobs = await Promise.all(inputs.map((input) => queue.enqueue(input)));
  for (let run = 0; run < 3; run++) await start(options).then(({ exited }) => exited, String);
  const { eventsOf } = await rig.boot(options);
  const [poison] = jobs.splice(3, 1);
  const error = { message: expect.stringContaining('stalled') };
  await untilJob(queue, poison, { state: 'failed', error });
  for (const job of jobs) await untilJob(queue, job, { state: 'completed' });
  expect(eventsOf('job')).toMatchObject([poison]);
}, 90_000);

it('answers a caller whose only worker was killed', async () => {
  const options = { stallTimeout: 500, maxWait: '1s' };
  await start(options);
  const { call } = await rig.boot({ ...options, worker: false });
  const error = { code: 'timeout', jobId: expect.any(String) };
  await expect(call({ crash: true })).rejects.toMatchObject(error);
}, 60_000);

it('keeps a worker-only process alive, and lets it end by itself once closed', async () => {
  const [stopped, frozen] = await Promise.all([RedisServer.start(), RedisServer.start()]);
  const urls = [rig.server.url, stopped.url, frozen.url, `redis://127.0.0.1:${await freePort()}`];
  try {
    const workers = await Promise.all(
      urls.map((redis) => start({}, '', { redis, prefix: 'idle' })),
    );
    // A job makes the workers open BullMQ's connection.
    for (const redis of urls.slice(0, 3)) {
      const producer = await bootJobs({ redis, prefix: 'idle' }, { worker: false });
      await producer.call({});
      await producer.close();
    }
    await stopped.kill();
    frozen.freeze();
    // Long enough for the outage to be seen.
    await sleep(2500);
    expect(workers.map(({ child }) => child.exitCode)).toEqual([null, null, null, null]);
    for (const { child } of workers) child.kill('SIGTERM');
    await eventually(() =>
      expect(workers.map(({ child }) => child.exitCode)).toEqual([0, 0, 0, 0]),
    );
    expect(workers.map((worker) => worker.output()).join('')).toBe('');
  } finally {
    await Promise.all([stopped.stop(), frozen.stop()]);
  }
}, 60_000);
