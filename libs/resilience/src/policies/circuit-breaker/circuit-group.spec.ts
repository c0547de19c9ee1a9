import { expect, it, jest } from '@jest/globals';
import { boom, fine, rig } from '../../../../../test/support/breaker-rig.js';
import { digest } from '../../core/digest.js';

const keyed = (options = {}) =>
  rig({ breaker: { key: (key) => key, consecutiveFailures: 1, ...options } });

it('keeps keys apart, however long, and shows only their digests', async () => {
  const r = keyed();
  const long = 'x'.repeat(100_000);
  for (const key of ['secret', `${long}a`, 7]) await r.call(boom, { key });
  const keys = ['secret', `${long}a`, '7', 'other', `${long}b`, digest(`${long}a`), undefined];
  expect(await Promise.all(keys.map((key) => r.call(fine, { key })))).toEqual([
    ...Array(3).fill('circuit_open'),
    ...Array(4).fill('fine'),
  ]);
  expect(r.circuit().stats()).toMatchObject({ state: 'open', circuits: { open: 3, closed: 4 } });
  expect(r.events('circuit')[0].key).toBe(digest('secret'));
  expect(JSON.stringify([r.events('circuit'), r.events('refusal')])).not.toContain('secret');
});

it('files an id object under its text, as a rate limit does', async () => {
  const r = keyed();
  r.circuit('65f1').forceOpen();
  expect(await r.call(fine, { key: { toString: () => '65f1' } })).toBe('circuit_open');
});

it('refuses a key that is not text or a number', async () => {
  const r = keyed();
  expect(await r.call(fine, { key: {} })).toMatch(/dep: key must be text or a number/);
  await expect(r.circuit().execute(fine)).rejects.toThrow('get(name, key)');
  expect(() => rig({ breaker: {} }).circuit('a')).toThrow('has no key option');
});

it('forces and resets one key, or all of them, new ones included', async () => {
  const r = keyed();
  r.circuit('a').forceOpen();
  expect([r.circuit('a').state, r.circuit('b').state]).toEqual(['open', 'closed']);
  r.circuit().forceOpen();
  expect(await r.call(fine, { key: 'new' })).toBe('circuit_open');
  expect(r.circuit('b').state).toBe('open');
  r.circuit().reset();
  expect(await r.circuit('a').execute(fine)).toBe('fine');
  expect(r.circuit().state).toBe('closed');
});

it('holds at most 10,000, and evicts the longest idle of the closed ones first', async () => {
  const r = keyed({ consecutiveFailures: 2, timeout: false, resetTimeout: '1h', window: '1h' });
  await r.repeat(2, boom, { key: 'open' });
  const busy = [r.hold({ key: 'busy' }), r.hold({ key: 'busy' })];
  await r.call(boom, { key: 'idle' });
  await r.call(boom, { key: 'in use' });
  for (let i = 0; i < 15_000; i++) {
    r.clock.advanceSync(1);
    await r.call(fine, { key: i });
    if (i % 1000 === 0) await r.call(() => Promise.reject(new TypeError()), { key: 'in use' });
  }
  const { closed, open } = r.circuit().stats().circuits;
  expect(closed + open).toBeLessThanOrEqual(10_000);
  for (const call of busy) await call.fail();
  for (const key of ['idle', 'in use']) await r.call(boom, { key });
  const states = ['open', 'busy', 'in use', 'idle'].map((key) => r.circuit(key).state);
  expect(states).toEqual(['open', 'open', 'open', 'closed']);
});

it('needs no timer for 10,000 circuits, and stays bounded when all are open', async () => {
  const timers = [jest.spyOn(globalThis, 'setTimeout'), jest.spyOn(globalThis, 'setInterval')];
  const r = keyed();
  for (let key = 0; key < 11_000; key++) await r.call(boom, { key });
  expect(timers.map(({ mock }) => mock.calls.length)).toEqual([0, 0]);
  jest.restoreAllMocks();
  expect(r.clock.pendingTimers).toBe(0);
  expect(r.circuit().stats().circuits.open).toBe(10_000);
});

it('forgets idle keys that have nothing to remember', async () => {
  const r = keyed({ consecutiveFailures: 2, resetTimeout: '1h', timeout: false });
  for (let key = 0; key < 100; key++) await r.call(fine, { key });
  await r.call(boom, { key: 'shaky' });
  await r.repeat(2, boom, { key: 'open' });
  r.hold({ key: 'busy' });
  r.clock.advanceSync('1m');
  await r.call(fine, { key: 'new' });
  await r.call(boom, { key: 'shaky' });
  expect(r.circuit().stats().circuits).toMatchObject({ closed: 2, open: 2 });
});
