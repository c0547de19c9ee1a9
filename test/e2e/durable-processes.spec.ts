import { afterEach, expect, it } from '@jest/globals';
import { outcomeOf, useJobsRedis } from '../support/durable-rig.js';
import { freePort } from '../support/free-port.js';
import { countStatuses, send } from '../support/http-client.js';
import { startFixture, type Fixture } from '../support/process.js';
import { eventually, sleep } from '../support/wait.js';

const rig = useJobsRedis();
const fixtures: Fixture[] = [];

afterEach(() => Promise.all(fixtures.splice(0).map((fixture) => fixture.stop())));

/** With no `server`, the process is only a worker. */
async function start(queue: object, server = '', resilience: object = rig.resilience) {
  const env = {
    SERVER: server,
    QUEUE: JSON.stringify(queue),
    RESILIENCE: JSON.stringify(resilience),
  };
  const fixture = await startFixture('durable-instance', env);
  fixtures.push(fixture);
  return fixture;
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

it('fails a job that has killed three workers', async () => {
  const options = { stallTimeout: 500 };
  const { queue } = await rig.boot({ ...options, worker: false });
  const { jobId } = await queue.enqueue({ crash: true });
  for (let run = 0; run < 3; run++) await start(options).then(({ exited }) => exited, String);
  await rig.boot(options);
  await eventually(async () =>
    expect(await queue.job(jobId)).toMatchObject({
      state: 'failed',
      error: { message: expect.stringContaining('stalled') },
    }),
  );
}, 60_000);

it('answers a caller whose only worker was killed', async () => {
  const options = { stallTimeout: 500, maxWait: '1s' };
  await start(options);
  const { call } = await rig.boot({ ...options, worker: false });
  expect(await outcomeOf(call({ crash: true }))).toBe('timeout');
}, 60_000);

it('keeps a worker-only process alive, and lets it end by itself once closed', async () => {
  const away = { redis: `redis://127.0.0.1:${await freePort()}`, prefix: 'away' };
  const workers = await Promise.all([
    start({}),
    start({}, '', away),
    start({}, '', rig.resilience),
  ]);
  await sleep(1000);
  expect(workers.map(({ child }) => child.exitCode)).toEqual([null, null, null]);
  await Promise.all([workers[0].stop('SIGTERM'), workers[1].stop('SIGTERM')]);
  rig.server.freeze();
  await workers[2].stop('SIGTERM').finally(() => rig.server.thaw());
  for (const worker of workers) {
    expect([await worker.exited, worker.output()]).toEqual([{ code: 0, signal: null }, '']);
  }
}, 60_000);
