import { afterEach, beforeEach, expect, it, jest } from '@jest/globals';
import { simulatedChain, type ChainShape } from '../../support/simulated-chain.js';
import { seededRandom } from '../../support/simulation.js';

beforeEach(() => void jest.spyOn(Math, 'random').mockImplementation(seededRandom(1)));
afterEach(() => void jest.restoreAllMocks());

async function warmChain(shape?: ChainShape) {
  const chain = simulatedChain(shape);
  await chain.offer(0.5, 2);
  return chain;
}

it.each([
  [{}, 0.95],
  [{ calls: 5, queryMs: 40, replicas: 2, concurrency: 3 }, 0.9],
  [{ calls: 1, queryMs: 150 }, 0.9],
  [{ parallel: true }, 0.8],
  [{ isWrite: true }, 0.9],
])('at twice its capacity, a chain of shape %j serves %d of it', async (shape, share) => {
  const chain = await warmChain(shape);
  await chain.offer(2, 4);
  const figures = await chain.offer(2, 5);
  await chain.offer(2, 2);
  expect(figures().ofCapacity).toBeGreaterThan(share);
  expect(figures().checkouts).toBeGreaterThan(0.95);
});

it('serves over half of what a slow database can, and is whole soon afterwards', async () => {
  const chain = await warmChain();
  chain.trouble.queryMs *= 4;
  const learning = await chain.offer(0.5, 10);
  const slow = await chain.offer(0.5, 30);
  chain.trouble.queryMs /= 4;
  await chain.offer(0.5, 2);
  const after = await chain.offer(0.5, 2);
  await chain.offer(0.5, 1);
  expect(4 * learning().ofCapacity).toBeGreaterThan(0.45);
  expect(4 * slow().ofCapacity).toBeGreaterThan(0.55);
  expect(after().firstTries).toBe(1);
});

it.each([
  ['is late', () => ({ lateMs: 500 })],
  ['fails half its calls', (random) => ({ fails: random() < 0.5 })],
])('hides a replica that %s', async (_name, troubleOf) => {
  const chain = await warmChain();
  chain.trouble.of = (replica) => (replica === 0 ? troubleOf(chain.random) : {});
  const figures = await chain.offer(0.3, 45);
  await chain.offer(0.3, 1);
  expect(figures().firstTries).toBeGreaterThan(0.99);
  // Without hedges and ejection, most orders would meet the late replica and take 650 ms or more.
  expect(figures().p98).toBeLessThan(650);
});
