import { describe, expect, it } from '@jest/globals';
import { SimulatedLoop, type Served } from '../../../../../test/support/simulated-loop.js';
import { percentile } from '../../../../../test/support/simulation.js';
import { parseOptions } from '../../core/option-schemas.js';
import { overloadSchema } from './overload.settings.js';

/** A multiple of the capacity of a 5 ms handler. */
const load = (times: number, forMs: number) => ({ perSecond: times * 200, forMs, handlerMs: 5 });
const admitted = (served: Served[]) => served.filter((request) => request.admitted);

it.each([2, 5])('keeps 90%% of peak goodput, and answers quickly, at %dx capacity', (times) => {
  const loop = new SimulatedLoop();
  const onset = admitted(loop.serve(load(times, 3000))).map(({ latencyMs }) => latencyMs);
  const steady = admitted(loop.serve(load(times, 20_000))).map(({ latencyMs }) => latencyMs);
  expect(Math.max(...onset)).toBeLessThan(1000);
  expect(steady.length).toBeGreaterThan(0.9 * 200 * 20);
  expect(percentile(steady, 0.99)).toBeLessThan(150);
});

it.each([50, 300])('stays stable when the CPU work follows %d ms of I/O', (ioMs) => {
  const loop = new SimulatedLoop();
  const served = admitted(loop.serve({ ...load(5, 40_000), ioMs })).map((r) => r.latencyMs);
  const timely = served.filter((latencyMs) => latencyMs < 500);
  expect(timely.length).toBeGreaterThan(0.7 * 200 * 40);
});

it('does not flap, reports what it sheds, and stops with the overload', () => {
  const loop = new SimulatedLoop();
  const events = [];
  loop.events.subscribe((event) => events.push(event));
  loop.serve(load(5, 3000));
  for (let n = 0; n < 100; n++) {
    loop.serve(load(5, 100));
    expect(Math.abs(loop.gate.stats().shedShare - 0.8)).toBeLessThan(0.15);
  }
  expect(loop.gate.retryAfterMs).toBeGreaterThan(1000);
  const afterwards = loop.serve(load(0.5, 3000));
  expect(admitted(afterwards).length).toBeGreaterThan(0.98 * afterwards.length);
  expect(loop.gate.stats()).toEqual({ shedding: false, shedShare: 0, shed: events.length });
  expect(events[0]).toMatchObject({ policy: 'overload', code: 'overloaded' });
});

it.each([
  [1.15, { low: 'some', normal: 'none', high: 'none' }],
  [1.6, { low: 'all', normal: 'some', high: 'none' }],
  [3, { low: 'all', normal: 'all', high: 'some' }],
])('sheds from the lowest priority up at %dx capacity', (times, expected) => {
  const loop = new SimulatedLoop();
  const priorities = ['critical', 'high', 'normal', 'low'] as any;
  loop.serve({ ...load(times, 5000), priorities });
  const served = loop.serve({ ...load(times, 20_000), priorities });
  const shed = (level: string) => {
    const own = served.filter(({ priority }) => priority === level);
    const share = 1 - admitted(own).length / own.length;
    return share < 0.1 ? 'none' : share > 0.85 ? 'all' : 'some';
  };
  expect({ low: shed('low'), normal: shed('normal'), high: shed('high') }).toEqual(expected);
  expect(served.filter((r) => r.priority === 'critical' && !r.admitted)).toEqual([]);
});

it.each([100, 1000, 5000])('sheds nothing for a pause of %d ms and the catching up', (pauseMs) => {
  const loop = new SimulatedLoop();
  for (let n = 0; n < 3; n++) {
    loop.block(pauseMs);
    loop.serve(load(0.5, 15_000));
  }
  expect(loop.gate.stats().shed).toBe(0);
});

describe('beside a cron job that blocks', () => {
  const inARow = (...pauses: number[]) => pauses.map((ms): [number, number] => [1000, ms]);
  const light = { perSecond: 20, forMs: 10_000, handlerMs: 0.2 };

  it.each([
    ['once, for 200, 400 and 100 ms', { ...light, blocks: inARow(200, 400, 100) }],
    ['for seconds on end', { ...light, perSecond: 200, blocks: inARow(...Array(40).fill(150)) }],
    ['while requests await I/O', { ...light, ioMs: 30, blocks: inARow(200, 400, 700, 100) }],
  ])('sheds nothing when it does so %s', (_, traffic) => {
    const loop = new SimulatedLoop();
    expect(loop.serve(traffic).filter(({ admitted }) => !admitted)).toEqual([]);
  });

  it('still sheds a flood, also one of handlers that block as long', () => {
    for (const flood of [load(5, 8000), { perSecond: 20, forMs: 8000, handlerMs: 200 }]) {
      const served = new SimulatedLoop().serve({ ...flood, blocks: inARow(200, 400, 100) });
      expect(admitted(served).length).toBeLessThan(0.6 * served.length);
    }
  });
});

it('sheds nothing at 80% load, or in a short burst', () => {
  const loop = new SimulatedLoop();
  loop.serve(load(0.8, 30_000));
  loop.serve(load(0.1, 1000));
  loop.serve(load(20, 20));
  expect(loop.gate.stats().shed).toBe(0);
});

it('follows its options', () => {
  const shedAt = (times: number, options: object) => {
    const loop = new SimulatedLoop(options);
    loop.serve(load(times, 4000));
    return loop.gate.stats().shed;
  };
  expect(shedAt(1.1, {})).toBeGreaterThan(0);
  expect(shedAt(1.1, { maxEventLoopDelay: '1s' })).toBe(0);
  expect(shedAt(1.1, { after: '10s' })).toBe(0);
});

it('reads a flag or options, and names a wrong one', () => {
  const parse = (value: unknown) => parseOptions(overloadSchema, value, 'overload');
  expect([undefined, false, ' False '].map(parse)).toEqual([undefined, undefined, undefined]);
  expect(parse('true')).toEqual({ maxDelayMs: 50, maxUtilization: 0.9, afterMs: 500 });
  expect(parse({ maxUtilizationPercentage: '75%' }).maxUtilization).toBe(0.75);
  expect(() => parse('often')).toThrow('must be true, false or an object of options');
  expect(() => parse({ after: 'soon' })).toThrow('after must be a duration');
  expect(() => parse({ maxUtilizationPercentage: 0.9 })).toThrow('from 1 to 100');
});
