import { setImmediate as nextTurn } from 'node:timers/promises';
import { afterEach, expect, it, jest } from '@jest/globals';
import { NotFoundException } from '@nestjs/common';
import fc from 'fast-check';
import { fine, rig } from '../../../../../test/support/breaker-rig.js';

const TIMEOUT = 500;
const RESET = 300;

/** The manual's rules, as plainly as they can be put. The window never moves. */
class Model {
  state = 'closed';
  era = 0;
  now = 0;
  until = 0;
  results: boolean[] = [];
  calls: { era: number; startedAt: number; judged?: true; aborted?: true; held: any }[] = [];

  constructor(readonly options: any) {}

  become(state: string, forMs = RESET) {
    Object.assign(this, { state, era: this.era + 1, results: [], until: this.now + forMs });
  }

  wake() {
    if (this.state === 'open' && this.now >= this.until) this.become('half-open');
  }

  admits() {
    const running = this.calls.filter((call) => call.era === this.era && !call.judged).length;
    const free = running + this.results.length < this.options.halfOpenProbes;
    return this.state === 'closed' || (this.state === 'half-open' && free);
  }

  judge(call: Model['calls'][0], passed: boolean | undefined) {
    const counts = !call.judged && !call.aborted && call.era === this.era && passed !== undefined;
    call.judged = true;
    if (!counts) return;
    const { results, options } = this;
    results.push(passed);
    if (this.state === 'half-open') {
      if (!passed) this.become('open');
      else if (results.length === options.halfOpenProbes) this.become('closed');
      return;
    }
    const inARow = results.length - 1 - results.lastIndexOf(true);
    const share = (100 * results.filter((result) => !result).length) / results.length;
    const byRate =
      results.length >= options.volumeThreshold && share >= options.errorThresholdPercentage;
    if (byRate || inARow >= options.consecutiveFailures) this.become('open');
  }

  advance(ms: number) {
    const end = this.now + ms;
    for (const call of this.calls) {
      if (call.judged || call.startedAt + TIMEOUT > end) continue;
      this.now = call.startedAt + TIMEOUT;
      this.judge(call, false);
    }
    this.now = end;
  }
}

const ENDINGS = {
  succeed: [true, undefined],
  fail: [false, new Error('boom')],
  ignore: [undefined, new NotFoundException()],
} as const;

const ACTIONS = [
  ...Array(8).fill('start'),
  ...['succeed', 'succeed', 'succeed', 'fail', 'fail', 'fail', 'wait', 'wait', 'wait'],
  ...['ignore', 'abort', 'run-timeout', 'manual'],
];

const scenario = fc.record({
  options: fc.record({
    halfOpenProbes: fc.integer({ min: 1, max: 3 }),
    consecutiveFailures: fc.integer({ min: 1, max: 4 }),
    volumeThreshold: fc.integer({ min: 1, max: 6 }),
    errorThresholdPercentage: fc.constantFrom(25, 50, 100),
  }),
  steps: fc.array(fc.tuple(fc.constantFrom(...ACTIONS), fc.nat(400)), {
    maxLength: 120,
    size: 'max',
  }),
});

afterEach(() => void jest.restoreAllMocks());

it('follows the model, and recovers, under any order of results, timeouts and manual changes', async () => {
  jest.spyOn(Math, 'random').mockReturnValue(0);
  const reasons = new Set();
  await fc.assert(
    fc.asyncProperty(scenario, async ({ options, steps }) => {
      const r = rig({
        breaker: { ...options, timeout: TIMEOUT, resetTimeout: RESET, window: '1d' },
      });
      const model = new Model(options);
      const unended = [];
      for (const [action, number] of steps) {
        const index = number % unended.length;
        const call = unended[index];
        if (action === 'start') {
          const held = r.hold();
          expect(held.inner !== undefined).toBe(model.admits());
          if (!held.inner) continue;
          model.calls.push({ era: model.era, startedAt: model.now, held });
          unended.push(model.calls.at(-1));
        } else if (action === 'wait') {
          await r.clock.advance(number);
          model.advance(number);
        } else if (action === 'manual') {
          r.circuit()[number % 3 ? 'reset' : 'forceOpen']();
          model.become(number % 3 ? 'closed' : 'open', Infinity);
        } else if (call && action === 'abort') {
          call.held.call.cancel(new Error('gone'));
          call.aborted = true;
        } else if (call && action === 'run-timeout') {
          call.held.timeOutInQueue();
          await r.clock.advance(0);
          if (!call.aborted) model.judge(call, false);
        } else if (call) {
          const [passed, error] = ENDINGS[action];
          unended.splice(index, 1);
          void (passed ? call.held.succeed() : call.held.fail(error));
          await nextTurn();
          model.judge(call, passed);
        }
        model.wake();
        expect(r.circuit().state).toBe(model.state);
      }

      // Whatever still hangs, a mended dependency closes it, unless it was forced open.
      await r.clock.advance(TIMEOUT + RESET);
      await r.repeat(options.halfOpenProbes, fine);
      const forced = model.state === 'open' && model.until === Infinity;
      if (forced) expect(r.circuit().state).toBe('open');
      else {
        // A success can be the call that brings earlier failures up to the volume.
        r.clock.advanceSync(RESET);
        if (r.circuit().state !== 'closed') await r.repeat(options.halfOpenProbes, fine);
        expect(r.circuit().state).toBe('closed');
      }
      for (const { reason } of r.events('circuit')) reasons.add(reason);
    }),
    { seed: 4, numRuns: 400 },
  );
  expect([...reasons].sort()).toEqual([
    'consecutive-failures',
    'failure-rate',
    'manual',
    'probe-failed',
    'probe-succeeded',
    'reset-timeout',
  ]);
});
