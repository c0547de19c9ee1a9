import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { ResilienceControl } from 'nestjs-breakwater';
import { bootQueueApp, openGatesAfterEach } from '../../support/queue-app.js';
import { RedisServer } from '../../support/redis-server.js';
import { deferred, eventually, sleep } from '../../support/wait.js';

let redis: RedisServer;
beforeAll(async () => {
  redis = await RedisServer.start();
});
afterAll(() => redis.stop());

/** No lease is renewed within a test, so each change must take hold by itself. */
function fleetOf(options = {}) {
  const prefix = randomUUID();
  return async () => {
    const app = await bootQueueApp(
      { concurrency: 1, shared: true, maxWait: '50s', stallTimeout: '10m', ...options },
      { resilience: { redis: redis.url, prefix, storeTimeout: '5s' } },
    );
    return { ...app, control: app.get(ResilienceControl) };
  };
}

const work = (options: object) => ({ queues: { work: options } });

describe('shared slots during an incident', () => {
  openGatesAfterEach();

  it('start nothing on any instance while paused, and keep their limit after', async () => {
    const join = fleetOf();
    const [a, b] = [await join(), await join()];
    await a.occupy();
    const calls = [b.call('b')];
    await b.untilStats({ depth: 1 });
    await a.control.pause('work');
    await b.untilStats({ paused: true });
    const c = await join();
    calls.push(a.call('a'), c.call('c'));
    a.gates.finish('first');
    for (const app of [a, b, c]) await app.untilStats({ paused: true, depth: 1, running: 0 });

    const started = () => [a, b, c].flatMap(({ gates }) => gates.started);
    expect(started()).toEqual(['first']);
    await c.control.resume('work');
    for (const app of [a, b, c]) await app.untilStats({ paused: false });
    await eventually(() => expect(started()).toHaveLength(2));
    await sleep(100);
    expect(started()).toHaveLength(2);
    for (const { gates } of [a, b, c]) gates.openAll();
    expect(await Promise.all(calls)).toEqual(['done b', 'done a', 'done c']);
  });

  it('start waiters when the limit rises, and none until under it when it falls', async () => {
    const join = fleetOf();
    const [a, b] = [await join(), await join()];
    await a.occupy();
    const calls = ['1', '2', '3'].map((id) => b.call(id));
    await b.untilStats({ depth: 3 });
    const { id } = await a.control.override(work({ concurrency: 3 }));
    await b.untilStats({ concurrency: 3, running: 2, depth: 1 });

    await a.control.revert(id);
    await b.untilStats({ concurrency: 1 });
    b.gates.finish('1');
    b.gates.finish('2');
    await b.untilStats({ running: 0, depth: 1 });
    await sleep(100);
    expect(b.gates.started).toEqual(['1', '2']);
    a.gates.finish('first');
    b.gates.openAll();
    expect(await Promise.all(calls)).toEqual(['done 1', 'done 2', 'done 3']);
  });

  it("obey an override of a key's limit, though a plan look-up was under way", async () => {
    const plan = deferred<number>();
    const app = await fleetOf({ key: () => 'tenant', concurrency: () => plan.promise })();
    void app.call('slow');
    const { id } = await app.control.override(work({ concurrency: 1 }));
    plan.resolve(5);
    await app.gates.untilStarted('slow');
    void app.call('next');
    await app.untilStats({ concurrency: 1, running: 1, depth: 1 });

    await app.control.revert(id);
    void app.call('last');
    await app.untilStats({ concurrency: 0, running: 3 });
  });
});
