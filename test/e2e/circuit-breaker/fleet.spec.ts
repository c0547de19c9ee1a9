import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { startFixture, type Fixture } from '../../support/process.js';
import { RedisServer } from '../../support/redis-server.js';
import { startUpstream } from '../../support/upstream.js';
import { eventually, sleep } from '../../support/wait.js';

let redis: RedisServer;
let fleet: Fixture[] = [];

beforeAll(async () => {
  redis = await RedisServer.start();
  const start = () => startFixture('shared-circuit', { REDIS_URL: redis.url });
  fleet = await Promise.all([start(), start(), start(), start()]);
}, 90_000);

afterAll(async () => {
  await Promise.all(fleet.map((instance) => instance.stop()));
  await redis.stop();
});

const askAll = (message = {}, instances = fleet) =>
  Promise.all(instances.map((one) => one.ask(message)));
const outcomesOf = (answers: any[]) => answers.flatMap(({ outcomes }) => outcomes);

function allBecome(state: string, instances = fleet) {
  return eventually(async () => {
    const answers = await askAll({}, instances);
    expect(answers).toMatchObject(instances.map(() => ({ state })));
    return answers;
  });
}

it('all stop within 100 ms of the first', async () => {
  const { url } = await startUpstream(500);
  // A busy machine can stall any one round.
  await eventually(async () => {
    await fleet[0].ask({ url, calls: 5 });
    const times = (await allBecome('open')).map(({ openedAt }) => openedAt);
    await fleet[1].ask({ reset: true });
    await allBecome('closed');
    expect(Math.max(...times) - Math.min(...times)).toBeLessThan(100);
  });
});

it('four processes stop together, and send two probes in all', async () => {
  const upstream = await startUpstream(500);
  const { url } = upstream;
  await fleet[0].ask({ url, calls: 5 });
  await allBecome('open');
  expect(outcomesOf(await askAll({ url, calls: 10 }))).toEqual(Array(40).fill('circuit_open'));
  expect(upstream.calls).toBe(5);

  await allBecome('half-open');
  upstream.behaviour = 'hang';
  const burst = askAll({ url, calls: 10 });
  await eventually(() => expect(upstream.hanging.size).toBe(2));
  await sleep(300);
  expect(upstream.calls).toBe(7);
  upstream.behaviour = 200;
  for (const response of upstream.hanging) response.end();
  expect(outcomesOf(await burst)).toHaveLength(40);
  await allBecome('closed');
});

it('a prober holds its places while it lives, and loses them when it dies', async () => {
  const upstream = await startUpstream(500);
  const { url } = upstream;
  const [prober, ...others] = fleet;
  await prober.ask({ url, calls: 5 });
  await allBecome('half-open');
  upstream.behaviour = 'hang';
  prober.child.send({ url, calls: 2 });
  await eventually(() => expect(upstream.hanging.size).toBe(2));
  upstream.behaviour = 200;
  await sleep(2500);
  expect(outcomesOf(await askAll({ url, calls: 1 }, others))).toEqual(
    Array(3).fill('circuit_open'),
  );

  await prober.stop('SIGKILL');
  await eventually(async () =>
    expect((await others[0].ask({ url, calls: 1 })).state).toBe('closed'),
  );
  await allBecome('closed', others);
  expect(upstream.calls).toBe(9);
});

it('a process exits unaided after app.close()', async () => {
  const instance = fleet[3];
  await instance.ask({ url: (await startUpstream(500)).url, calls: 5 });
  instance.child.send({ close: true });
  expect(await instance.exited).toEqual({ code: 0, signal: null });
  expect(instance.output()).toBe('');
});
