import { expect, it } from '@jest/globals';
import { boom, fine, outcomeOf, rig } from '../../../../../test/support/breaker-rig.js';
import { Call } from '../../core/calls/call.js';

const answering =
  (status: number, headers = {}) =>
  () =>
    Promise.reject(Object.assign(new Error(`${status}`), { response: { status, headers } }));
const refuse = answering(503, { 'retry-after': '1' });

/** Makes a call of `inner` from inside another call. */
function inside(outer: Call, inner: ReturnType<typeof rig>, work: unknown, key?: unknown) {
  const call = new Call({}, [key, work]);
  call.inherit(outer);
  return inner.invoke(call);
}

it.each([
  [{}, [1, 2, 4, 8, 16, 30, 30, 1]],
  [{ resetTimeout: '5s' }, [5, 5, 5, 5, 5, 5, 5, 5]],
])('with %j, a circuit stays open for %j seconds', async (breaker, seconds) => {
  const r = rig({ breaker });
  await r.repeat(5, boom);
  for (const probe of [boom, boom, boom, boom, boom, boom, fine]) {
    await r.clock.advance('30s');
    await r.call(probe);
  }
  await r.repeat(5, boom);
  const openings = r.events('circuit').filter(({ to }) => to === 'open');
  openings.forEach(({ resetMs }, index) => {
    expect(resetMs).toBeGreaterThanOrEqual(900 * seconds[index]);
    expect(resetMs).toBeLessThanOrEqual(1000 * seconds[index]);
  });
  expect(openings).toHaveLength(8);
});

it.each([120, 1200])(
  'of %i calls a second, all 40 that fit are served, and few more are sent',
  async (rate) => {
    const r = rig({ breaker: {} });
    let [room, served, sent] = [1, 0, 0];
    const work = () => (sent++, room >= 1 ? (room--, served++, fine()) : refuse());
    for (let call = 0; call < 10 * rate; call++) {
      await r.call(work);
      r.clock.advanceSync(call % (rate / 40) === 0 ? 25 : 0);
      room = Math.min(5, room + 40 / rate);
    }
    expect(r.events('circuit')).toEqual([]);
    expect(served).toBeGreaterThan(360);
    expect(sent).toBeLessThan(Math.min(9 * rate, 2000));
  },
);

it('refusals open it once nothing succeeds', async () => {
  const r = rig({ breaker: {} });
  await r.call(fine);
  await r.clock.advance('3s');
  await r.repeat(5, refuse);
  expect(r.circuit().stats()).toMatchObject({ state: 'open', paused: true });
});

it("a 504's Retry-After does not stand in for a probe", async () => {
  const r = rig({ breaker: {} });
  await r.repeat(5, answering(504, { 'retry-after': '1' }));
  await r.clock.advance('1s');
  expect(r.circuit().state).toBe('half-open');
});

it.each([
  [{}, 3],
  [{ retryIf: () => true }, 9],
])('three nested retries, the outermost with %j, make %i calls', async (options, expected) => {
  const [outer, middle, inner] = [options, {}, {}].map((own) =>
    rig({ retry: { backoff: 0, ...own } }),
  );
  let calls = 0;
  const last = () => (calls++, boom());
  const wrapped = (call: Call) =>
    inside(call, inner, last).catch(() => Promise.reject(new Error('wrapped')));
  const outcome = outer.call((call) => inside(call, middle, wrapped));
  for (let turn = 0; turn < 20; turn++)
    for (const { clock } of [outer, middle, inner]) await clock.advance(1);
  expect([await outcome, calls]).toEqual(['wrapped', expected]);
});

it.each([{}, { retryIf: () => true }])(
  'a retry with %j gets round a dead host',
  async (options) => {
    const retry = rig({ retry: { backoff: 0, ...options } });
    const hosts = rig({ breaker: { key: (host) => host } });
    let turn = 0;
    const nextHost = (call: Call) => {
      const host = turn++ % 3;
      return inside(call, hosts, host === 0 ? boom : fine, host);
    };
    const outcomes = new Set();
    for (let call = 0; call < 300; call++) {
      const outcome = outcomeOf(retry.call(nextHost));
      await retry.clock.advance(1);
      outcomes.add(await outcome);
    }
    expect(outcomes).toEqual(new Set(['fine']));
  },
);
