import { describe, expect, it } from '@jest/globals';
import {
  percentile,
  seededRandom,
  simulatedQueue,
} from '../../../../../../test/support/simulation.js';
import { Call } from '../../../core/calls/call.js';

const RUN_MS = 20;

/** How long a call takes with so many running, or `undefined` if the dependency refuses it. */
const DEPENDENCIES = {
  'slows down': (load: number) => Math.max(1, load),
  thrashes: (load: number) => Math.max(1, load) ** 1.5,
  refuses: (load: number) => (load > 1 ? undefined : 1),
};

function service(slowdown, { callers = 200, options = {} } = {}) {
  const random = seededRandom(3);
  const dependency = { capacity: 20, runMs: RUN_MS, active: 0, done: 0 };
  const rig = simulatedQueue({ concurrency: 'adaptive', maxWait: false, ...options }, async () => {
    const factor = slowdown((dependency.active + 1) / dependency.capacity);
    if (!factor) return rig.pause(4).then(() => Promise.reject(new Error('busy')));
    dependency.active++;
    await rig.pause(factor * dependency.runMs * (0.7 + 0.6 * random()));
    dependency.active--;
    dependency.done++;
  });
  const caller = async () => {
    for (;;) await rig.call().catch(() => rig.pause(1));
  };
  for (let n = 0; n < callers; n++) void caller();

  async function observe(forMs: number) {
    const limits = [];
    dependency.done = 0;
    for (let n = 0; n < 50; n++) {
      await rig.clock.advance(forMs / 50);
      limits.push(rig.queue.lastKnownStats().concurrency);
    }
    const peak = (dependency.capacity * forMs) / dependency.runMs;
    return {
      limit: percentile(limits, 0.5),
      most: Math.max(...limits),
      use: dependency.done / peak,
    };
  }
  return { dependency, observe };
}

it.each(Object.entries(DEPENDENCIES))(
  'finds the capacity of a dependency that %s, and follows it as it halves and doubles',
  async (_, slowdown) => {
    const { dependency, observe } = service(slowdown);
    for (const capacity of [20, 10, 20, 40, 3]) {
      dependency.capacity = capacity;
      await observe(capacity === 3 ? 15_000 : 3000);
      const { limit, use } = await observe(3000);
      expect(limit).toBeGreaterThanOrEqual(0.75 * capacity);
      expect(limit).toBeLessThanOrEqual(1.4 * capacity);
      expect(use).toBeGreaterThan(0.85);
    }
  },
);

it('does not drift under lasting overload, nor when every call gets slower', async () => {
  const { dependency, observe } = service(DEPENDENCIES['slows down']);
  await observe(3000);
  for (const runMs of [20, 40, 80]) {
    dependency.runMs = runMs;
    const { most, use } = await observe(runMs * 1500);
    expect(most).toBeLessThan(2 * dependency.capacity);
    expect(use).toBeGreaterThan(0.9);
  }
});

it('does not grow while the limit is not in use', async () => {
  const { observe } = service(DEPENDENCIES['slows down'], { callers: 3 });
  expect((await observe(20_000)).most).toBe(8);
});

it('cuts the limit on timeouts, and recovers', async () => {
  const { dependency, observe } = service(DEPENDENCIES['slows down'], {
    options: { timeout: 100 },
  });
  await observe(3000);
  dependency.runMs = 300;
  expect((await observe(15_000)).limit).toBeLessThanOrEqual(2);
  dependency.runMs = RUN_MS;
  await observe(5000);
  expect((await observe(2000)).use).toBeGreaterThan(0.85);
});

const CONNECTIONS = 6;
const QUERY_MS = 50;
const PATIENCE_MS = 1000;

/** Callers arrive at random and hang up after a second. The database cannot cancel a query. */
function shop(options: object, { stopsWaiting = false, hangingShare = 0 } = {}) {
  let seed = 1;
  const random = seededRandom(seed);
  const database = { queryMs: QUERY_MS, freeAt: Array<number>(CONNECTIONS).fill(0) };
  const rig = simulatedQueue({ concurrency: 'adaptive', ...options }, (call) => {
    const { freeAt, queryMs } = database;
    const now = rig.clock.now();
    freeAt.sort((a, b) => a - b);
    freeAt[0] = Math.max(freeAt[0], now) + queryMs * (0.8 + 0.4 * random());
    const query = rig.pause(random() < hangingShare ? 60_000 : freeAt[0] - now);
    return stopsWaiting ? call.race(query) : query;
  });

  /** Gives the share of the possible that was served in time. */
  async function offer(perSecond: number, seconds: number): Promise<number> {
    let served = 0;
    const arrive = () => {
      const call = new Call({}, []);
      const hangUp = rig.clock.setTimer(() => call.cancel(), PATIENCE_MS);
      void rig
        .invoke(call)
        .then(() => (served += call.isCancelled ? 0 : 1), Boolean)
        .finally(() => hangUp.cancel());
    };
    rig.offer(perSecond, 1000 * seconds, arrive, seed++);
    await rig.clock.advance(1000 * seconds);
    return served / seconds / Math.min(perSecond, (1000 * CONNECTIONS) / database.queryMs);
  }
  return { database, offer, limit: () => rig.queue.lastKnownStats().concurrency };
}

describe.each([
  ['callers hang up', {}],
  ['a timeout cuts calls', { timeout: 800 }],
])('when %s', (_, options) => {
  describe.each([
    ['goes on', false],
    ['stops waiting', true],
  ])('and the work %s', (_, stopsWaiting) => {
    it('comes down from 16 to what a slow database can do in time', async () => {
      const { database, offer, limit } = shop(options, { stopsWaiting });
      for (let n = 0; n < 50 && limit() < 16; n++) await offer(200, 0.1);
      expect(limit()).toBe(16);
      database.queryMs = 10 * QUERY_MS;
      await offer(30, 40);
      expect(await offer(30, 30)).toBeGreaterThan(0.7);
      expect(limit()).toBeLessThanOrEqual(10);
    });

    it('rises from 1 once the database is well again', async () => {
      const { database, offer, limit } = shop(options, { stopsWaiting });
      database.queryMs = 30 * QUERY_MS;
      await offer(10, 40);
      expect(limit()).toBe(1);
      database.queryMs = QUERY_MS;
      await offer(60, 8);
      expect(await offer(60, 5)).toBeGreaterThan(0.9);
    });
  });
});

it('rises from 1 though its waiters, served strictly in order, have no time left', async () => {
  const { database, offer, limit } = shop({ maxWait: false, timeout: 800 }, { stopsWaiting: true });
  database.queryMs = 30 * QUERY_MS;
  await offer(1, 60);
  expect(limit()).toBe(1);
  database.queryMs = QUERY_MS;
  await offer(60, 10);
  expect(await offer(60, 5)).toBeGreaterThan(0.9);
});

it('stays up when a fifth of the calls time out whatever the load', async () => {
  const { offer } = shop({ timeout: 200 }, { stopsWaiting: true, hangingShare: 0.2 });
  await offer(60, 5);
  expect(await offer(60, 20)).toBeGreaterThan(0.72);
});

it('serves the newest first at a fixed limit too, once callers keep hanging up in line', async () => {
  const { database, offer } = shop({ concurrency: CONNECTIONS });
  database.queryMs = 10 * QUERY_MS;
  await offer(30, 3);
  expect(await offer(30, 10)).toBeGreaterThan(0.85);
});
