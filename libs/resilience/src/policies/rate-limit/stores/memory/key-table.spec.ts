import { expect, it } from '@jest/globals';
import fc from 'fast-check';
import { limiterRig } from '../../../../../../../test/support/limiter-rig.js';
import { ManualClock } from '../../../../testing/manual-clock.js';
import { Fingerprint } from './fingerprint.js';
import { KeyTable } from './key-table.js';

function put(table, key, now, fields) {
  Object.assign(table.open(key, now), fields);
  table.save(now);
}

it('behaves as a map whose entries expire', () => {
  const step = fc.record({ key: fc.nat(150), lifeMs: fc.nat(3000), waitMs: fc.nat(40) });
  fc.assert(
    fc.property(fc.array(step, { maxLength: 600, size: 'max' }), (steps) => {
      const clock = new ManualClock();
      const table = new KeyTable(clock, 1000);
      const expected = new Map();
      for (const [amount, { key, lifeMs, waitMs }] of steps.entries()) {
        const expiresAt = clock.now() + (lifeMs % 5 && lifeMs);
        expected.set(`k${key}`, { amount, expiresAt, extra: key % 2 ? [amount] : undefined });
        put(table, `k${key}`, clock.now(), expected.get(`k${key}`));
        clock.advanceSync(waitMs);
      }
      for (const [key, entry] of expected) {
        const live = entry.expiresAt > clock.now();
        expect(table.open(key, clock.now())).toMatchObject(live ? entry : { amount: 0 });
      }
      clock.advanceSync(4000);
      expect([table.size, clock.pendingTimers]).toEqual([0, 0]);
    }),
    { seed: 5, numRuns: 40 },
  );
});

it('holds no more than maxKeys, on one timer, and empties unaided', () => {
  const clock = new ManualClock();
  const table = new KeyTable(clock, 70_000);
  for (let key = 0; key < 100_000; key++) put(table, `k${key}`, 0, { expiresAt: 1000, amount: 1 });
  expect([table.size, clock.pendingTimers]).toEqual([70_000, 1]);
  clock.advanceSync(1100);
  expect([table.size, clock.pendingTimers]).toEqual([0, 0]);
});

it('sweeps brief keys on time after a deletion, beside a lasting key', () => {
  const clock = new ManualClock();
  const table = new KeyTable(clock, 100);
  for (const key of ['lasting', 'deleted']) put(table, key, 0, { expiresAt: 1e9 });
  table.delete('deleted', 0);
  put(table, 'brief', 0, { expiresAt: 1000 });
  clock.advanceSync(1500);
  expect(table.size).toBe(1);
});

it('evicts an expired key before a live one', () => {
  const table = new KeyTable(new ManualClock(), 500);
  for (let key = 0; key < 499; key++) put(table, `k${key}`, 0, { expiresAt: 9000, amount: 1 });
  put(table, 'brief', 0, { expiresAt: 10, amount: 1 });
  put(table, 'new', 20, { expiresAt: 9000, amount: 1 });
  for (let key = 0; key < 499; key++) expect(table.open(`k${key}`, 20).amount).toBe(1);
});

it.each([1, 3])(
  'keeps blocked, refused and active clients through a flood, limit %d',
  async (limit) => {
    const { limiter } = limiterRig({ rule: { limit, window: '1m' } }, { maxKeys: 200 });
    for (let client = 0; client < 100; client++) limiter.block('rule', `blocked${client}`, '1h');
    for (let call = 0; call <= limit; call++) limiter.consume('rule', 'refused');
    let refusedNewcomers = 0;
    for (let key = 0; key < 20_000; key++) {
      if (!(await limiter.consume('rule', `flood${key}`)).allowed) refusedNewcomers++;
    }
    expect(refusedNewcomers).toBe(0);
    expect((await limiter.consume('rule', 'refused')).allowed).toBe(false);
    for (let client = 0; client < 100; client++) {
      expect((await limiter.consume('rule', `blocked${client}`)).allowed).toBe(false);
    }
    expect((await limiter.peek('rule', 'flood0')).remaining).toBe(limit);
  },
);

it('evicts idle keys before one in use', async () => {
  const { limiter } = limiterRig({ rule: { limit: 5000, window: '1m' } }, { maxKeys: 100 });
  for (let key = 0; key < 10_000; key++) {
    limiter.consume('rule', `flood${key}`);
    if (key % 10 === 0) limiter.consume('rule', 'active');
  }
  expect((await limiter.peek('rule', 'active')).remaining).toBe(4000);
});

it('admits a new key when every other is blocked, and ends the shortest block', async () => {
  const { limiter } = limiterRig({ rule: { limit: 1, window: '1m' } }, { maxKeys: 3 });
  for (const hours of [2, 1, 3]) limiter.block('rule', `for${hours}`, `${hours}h`);
  expect((await limiter.consume('rule', 'new')).allowed).toBe(true);
  const decisions = ['for1', 'for2', 'for3', 'new'].map((key) => limiter.peek('rule', key));
  const passes = (await Promise.all(decisions)).map(({ allowed }) => allowed);
  expect(passes).toEqual([true, false, false, false]);
});

it('fingerprints similar texts apart', () => {
  const fingerprint = new Fingerprint();
  const print = (text) => (fingerprint.read(text), `${fingerprint.high}:${fingerprint.low}`);
  const texts = ['', 'a', 'a\0', '\0a', '\ud800', '\ud801'];
  for (let length = 1; length < 200; length++) {
    texts.push(
      '\0'.repeat(length),
      ...['a', '\ud800', '\ud801'].map((end) => '\uffff'.repeat(length) + end),
    );
  }
  for (let key = 0; key < 50_000; key++) texts.push(`10.0.${key >> 8}.${key & 255}`, `${key}`);
  expect(new Set(texts.map(print)).size).toBe(texts.length);
});
