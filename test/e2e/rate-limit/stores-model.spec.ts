import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import fc from 'fast-check';
import { connect, limiterRig } from '../../support/limiter-rig.js';
import { QuotaModel } from '../../support/quota-model.js';
import { RedisServer } from '../../support/redis-server.js';
import { leapingClock, withVirtualTime } from '../../support/virtual-time-redis.js';
import { ManualClock } from '../../../libs/resilience/src/testing/manual-clock.js';
import { ALGORITHMS } from '../../../libs/resilience/src/policies/rate-limit/algorithms/algorithms.js';

const RUNS = Number(process.env.MODEL_RUNS ?? 60);
const sometimes = (value) => fc.option(value, { nil: undefined, freq: 2 });
const rarely = (value, usual) => fc.oneof({ arbitrary: fc.constant(usual), weight: 6 }, value);

const ruleOf = (algorithm) =>
  fc
    .record({
      algorithm,
      limit: fc.integer({ min: 1, max: 12 }),
      window: fc.constantFrom(1, 7, 100, 1000, 61_000, 90 * 86_400_000),
      burst: sometimes(fc.integer({ min: 1, max: 8 })),
      block: sometimes(fc.constantFrom(3, 500, 600_000)),
      count: rarely(fc.constantFrom('failures', 'successes'), 'all'),
      shadow: rarely(fc.constant(true), false),
    })
    .map((rule) => (rule.algorithm.endsWith('bucket') ? rule : { ...rule, burst: undefined }));

const use = fc.record({
  rule: rarely(fc.nat(2), 0),
  key: rarely(fc.constant('bob'), 'ann'),
  cost: rarely(fc.nat(13), 1),
  limit: rarely(fc.nat(14), undefined),
});
const uses = fc.uniqueArray(use, { minLength: 1, maxLength: 3, selector: ({ rule }) => rule });
const command = fc.oneof(
  { weight: 12, arbitrary: fc.record({ uses }) },
  { weight: 6, arbitrary: fc.record({ windowShare: fc.constantFrom(0, 0.004, 0.02, 0.1, 0.3) }) },
  { weight: 1, arbitrary: fc.record({ windowShare: fc.constantFrom(0.9, 1, 3) }) },
  { weight: 1, arbitrary: fc.record({ beforeRetry: fc.nat(1) }) },
  {
    weight: 4,
    arbitrary: fc.record({
      held: fc.nat(),
      outcome: fc.constantFrom('success', 'failure', 'refused'),
    }),
  },
  {
    weight: 2,
    arbitrary: fc.record({ use, action: fc.constantFrom('peek', 'refund', 'refund', 'record') }),
  },
  {
    weight: 1,
    arbitrary: fc.record({ use, action: fc.constantFrom('reset', 'block', 'unblock') }),
  },
);

async function play(rules, commands, clock, redis) {
  const { limits, charge, stats } = limiterRig({ ...rules }, { clock, redis });
  const models = rules.map((rule) => ({ ann: new QuotaModel(rule), bob: new QuotaModel(rule) }));
  const prepare = ({ rule, key, cost, limit = rules[rule].limit }) => ({
    rule: rules[rule],
    model: models[rule][key],
    real: charge(`${rule}`, key, cost, limit),
    cost,
    limit,
  });
  const held = [];
  let lastWaitMs = 1;

  async function decide(parts, now) {
    const refusal = await limits.decide(parts.map(({ real }) => real));
    const waits = parts.map(({ model, limit, cost, rule }) =>
      model.ask(now, limit, cost, rule.count === 'all'),
    );
    const longest = Math.max(0, ...waits.filter((_, index) => !parts[index].rule.shadow));
    for (const [index, part] of parts.entries()) {
      const { model, limit, cost, real } = part;
      if (longest === 0 && waits[index] === 0 && cost > 0) {
        const delay = model.usage.take(now, limit, cost);
        held.push({ ...part, chargedAt: now + delay });
        expect(real.delayMs).toBe(delay);
      }
      expect(real.decision).toEqual(model.describe(now, limit, waits[index]));
    }
    expect(refusal?.charge.retryAfterMs ?? 0).toBe(longest);
    lastWaitMs = longest || lastWaitMs;
  }

  async function settle({ rule, model, real, limit, cost, chargedAt }, outcome, now) {
    limits.settle(real, outcome);
    const kept = { success: 'successes', failure: 'failures' }[outcome];
    if (rule.count === kept) model.confirm(now, limit, cost);
    else if (rule.count !== 'all' || !kept) model.usage.refund(now, limit, cost, chargedAt);
    await adjust({ model, real, limit }, 'peek', now);
  }

  async function adjust({ model, real, limit, cost = 0 }, action, now) {
    const amount = action === 'block' ? 1 + cost * 20 : cost;
    if (action === 'reset') model.reset();
    if (action === 'unblock') model.blockedUntil = 0;
    if (action === 'record' && limit > 0) model.usage.take(now, limit, cost);
    if (action === 'block') model.blockedUntil = Math.max(model.blockedUntil, now + amount);
    if (action === 'refund' && limit > 0) {
      for (const usage of [model.usage, model.confirmed]) usage.refund(now, limit, cost);
    }
    const expected = model.describe(now, limit, model.ask(now, limit, 1));
    await limits.adjust(real, { action, amount });
    expect(real.decision).toEqual(expected);
  }

  for (const step of commands) {
    const now = clock.now();
    if (step.uses) await decide(step.uses.map(prepare), now);
    else if (step.action) await adjust(prepare(step.use), step.action, now);
    else if (step.outcome) {
      for (const one of held.splice(step.held % held.length, 1))
        await settle(one, step.outcome, now);
    } else if ('beforeRetry' in step)
      clock.advanceSync(Math.min(lastWaitMs, 1e10) - step.beforeRetry);
    else clock.advanceSync(Math.ceil(step.windowShare * rules[0].window) || 1);
  }
  await limits.close();
  // The local stand-in would give the same answers, and so hide a script that fails.
  expect(stats().map(({ storeErrors }) => storeErrors)).toEqual([0, 0, 0]);
}

let server: RedisServer;
beforeAll(async () => void (server = await RedisServer.start()));
afterAll(() => server.stop());

describe.each(['memory', 'redis'])('in %s', (store) => {
  it.each(Object.keys(ALGORITHMS))(
    '%s agrees with the reference model',
    async (algorithm) => {
      const { redis } = store === 'redis' ? await connect(server.url) : { redis: undefined };
      const other = ruleOf(fc.constantFrom(...Object.keys(ALGORITHMS)));
      const rules = fc.tuple(ruleOf(fc.constant(algorithm)), other, other);
      let run = 0;
      await fc.assert(
        fc.asyncProperty(
          rules,
          fc.array(command, { maxLength: 120, size: 'max' }),
          (some, steps) => {
            const clock = new ManualClock(new Date(0));
            clock.advanceSync(123_456_789);
            return play(
              some,
              steps,
              clock,
              redis && withVirtualTime(redis, algorithm + run++, clock, leapingClock()),
            );
          },
        ),
        { seed: 7, numRuns: RUNS },
      );
    },
    120_000,
  );
});
