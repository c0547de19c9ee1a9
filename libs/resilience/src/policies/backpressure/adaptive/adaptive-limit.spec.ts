import { expect, it } from '@jest/globals';
import {
  percentile,
  seededRandom,
  simulatedQueue,
} from '../../../../../../test/support/simulation.js';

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
