import { describe, expect, it } from '@jest/globals';
import {
  exponential,
  percentile,
  seededRandom,
  simulatedQueue,
} from '../../../../../../test/support/simulation.js';

const CAPACITY = 200;

/** Four slots and 20 ms a call. */
function service(options = {}, runMs = () => 20) {
  const started = [];
  const rig = simulatedQueue({ concurrency: 4, ...options }, ({ args }) => {
    started.push(args[0]);
    return rig.pause(runMs());
  });
  const answers = [];
  const send = (request: any = {}) => {
    const sentAt = rig.clock.now();
    const note = (code) => {
      const answeredAt = rig.clock.now();
      answers.push({ ...request, code, sentAt, answeredAt, ms: answeredAt - sentAt });
    };
    return rig.call(request).then(
      () => note('ok'),
      (error) => note(error.code),
    );
  };
  const burst = (size: number, request = {}) => {
    for (let n = 0; n < size; n++) void send({ ...request, n });
  };
  const expectBurstServedInOrder = (size: number) => {
    const order = started.filter((request) => 'n' in request).map(({ n }) => n);
    expect(order).toEqual([...Array(size).keys()]);
  };
  const servedBetween = (from: number, to: number) =>
    answers.filter(({ code, answeredAt: at }) => code === 'ok' && at >= from && at < to);
  return { ...rig, answers, send, burst, servedBetween, expectBurstServedInOrder };
}

describe('a standing backlog', () => {
  it.each([1.3, 2, 5, 10])('at %dx capacity keeps full goodput with fresh calls', async (load) => {
    const random = seededRandom(2);
    const queue = service({}, () => exponential(20, random));
    queue.offer(load * CAPACITY, 8000, queue.send);
    await queue.clock.advance('20s');

    const served = queue.servedBetween(3000, 8000).map(({ ms }) => ms);
    expect(served.length).toBeGreaterThan(0.9 * 5 * CAPACITY);
    expect(percentile(served, 0.95)).toBeLessThan(150);
    const expired = queue.answers.filter(({ code }) => code === 'queue_timeout');
    expect(expired.filter(({ ms }) => ms < 9999.9)).toEqual([]);
  });

  it.each([undefined, false])('refuses none of a burst that fits, maxWait %s', async (maxWait) => {
    const queue = service({ concurrency: 8, maxWait }, () => 40);
    for (let n = 0; n < 450; n++) queue.clock.setTimer(queue.send, (1500 * n) / 450);
    await queue.clock.advance('5s');
    expect(queue.queue.counts.totals.completed).toBe(450);
  });

  it.each([
    ['maxWait: false', { maxWait: false }, 'send'],
    ['one slot', { concurrency: 1, maxWait: '1m' }, 'send'],
    ['critical calls', { priority: 'critical' }, 'send'],
    ['jobs', {}, 'enqueue'],
    ['events', {}, 'emit'],
  ])('keeps the order for %s', async (_, options, way) => {
    const queue = service(options);
    let n = 0;
    queue.offer(2 * CAPACITY, 2000, () => queue[way]({ n: n++ }));
    await queue.clock.advance('30s');
    queue.expectBurstServedInOrder(n);
  });

  it('serves fresh calls when every call has a tenant of its own', async () => {
    const queue = service({ fairBy: ({ tenant }) => tenant });
    let tenant = 0;
    queue.offer(5 * CAPACITY, 5000, () => queue.send({ tenant: tenant++ }));
    await queue.clock.advance('20s');
    const served = queue.servedBetween(2000, 4000).map(({ ms }) => ms);
    expect(served.length).toBeGreaterThan(0.9 * 2 * CAPACITY);
    expect(percentile(served, 0.95)).toBeLessThan(300);
  });

  it('does not come from a fixed number of callers who await their answers', async () => {
    const queue = service();
    const caller = async () => {
      while (queue.clock.now() < 10_000) await queue.send();
    };
    for (let n = 0; n < 100; n++) void caller();
    await queue.clock.advance('11s');
    expect(new Set(queue.answers.map(({ code }) => code))).toEqual(new Set(['ok']));
  });
});

describe('a burst that fits is served whole and in order', () => {
  it('on top of steady traffic', async () => {
    const queue = service();
    queue.offer(0.6 * CAPACITY, 20_000, queue.send);
    await queue.clock.advance('2s');
    queue.burst(900);
    await queue.clock.advance('30s');
    queue.expectBurstServedInOrder(900);
    expect(queue.queue.counts.totals.completed).toBe(queue.answers.length);
  });

  it('when it takes half a second to arrive', async () => {
    const queue = service();
    for (let n = 0; n < 1000; n++) queue.clock.setTimer(() => queue.send({ n }), n / 2);
    await queue.clock.advance('10s');
    queue.expectBurstServedInOrder(1000);
  });

  it('behind what an overload has left', async () => {
    const queue = service();
    queue.offer(5 * CAPACITY, 3000, queue.send);
    await queue.clock.advance(6000);
    queue.burst(500);
    await queue.clock.advance('10s');
    queue.expectBurstServedInOrder(500);
  });

  it.each([
    ['another tenant', { fairBy: ({ n }) => (n === undefined ? 'noisy' : 'quiet') }],
    ['a lower priority', { priority: ({ n }) => (n === undefined ? 'low' : 'high') }],
  ])('during a flood from %s', async (_, options) => {
    const queue = service(options);
    queue.offer(5 * CAPACITY, 6000, queue.send);
    await queue.clock.advance('3s');
    queue.burst(200);
    await queue.clock.advance('20s');
    expect(queue.queue.counts.totals.refused).toBeGreaterThan(0);
    queue.expectBurstServedInOrder(200);
  });
});

it('sets Retry-After to the time that the backlog needs at the measured rate', async () => {
  let runMs = 500;
  const queue = service({ maxDepth: 80, maxWait: false }, () => runMs);
  const retryAfterWhenFull = async () => {
    queue.burst(84);
    await queue.clock.advance('5m');
    queue.burst(84);
    const refusal: any = await queue.call({}).catch((error) => error);
    await queue.clock.advance('5m');
    return refusal.retryAfterSeconds;
  };
  expect(await retryAfterWhenFull()).toBe(10);
  runMs = 100;
  expect(await retryAfterWhenFull()).toBe(3);
});
