import { expect, it, jest } from '@jest/globals';
import { limiterRig } from '../../../../../test/support/limiter-rig.js';

function refusing(options = {}) {
  const rig = limiterRig({ rule: { limit: 0, window: '1m', ...options } });
  const policy = rig.limits.byName.get('rule');
  const refuse = (key, times = 1) => {
    for (let call = 0; call < times; call++) void rig.limiter.consume('rule', key);
  };
  return { ...rig, policy, refuse };
}

it.each([
  ['ip', '::ffff:203.0.113.7', '203.0.113.7', 'address'],
  ['ip', '2001:DB8::7', '2001:db8:0:0::/64', 'address'],
  ['user', '42', '42', 'user'],
  ['user', '=ann', '=ann', 'user'],
  ['user', ' ann', ' ann', undefined],
  ['user', 'a'.repeat(101), 'a'.repeat(100), undefined],
  ['user', { address: '203.0.113.7' }, '203.0.113.7', 'address'],
  ['global', 'anyone', 'global', undefined],
  [{ header: 'x-api-key' }, '1-secret', expect.stringMatching(/^#[\w-]{22}$/), undefined],
  [() => '', 'secret', expect.stringMatching(/^#[\w-]{22}$/), undefined],
])('shows a client of key %j given as %j', (key, given, client, kind) => {
  const { policy, refuse } = refusing({ key });
  refuse(given, 3);
  expect(policy.topRefused()).toEqual([{ client, kind, count: 3 }]);
});

it('asks for a label once, and reports one that throws', () => {
  const label = jest.fn((request: any) => request.plan.name);
  const { policy, limits, charge, events } = refusing({ key: () => '', label });
  const failures = [];
  events.ofType('failure').subscribe(({ source }) => failures.push(source));
  const refuse = (key, request) => limits.admit([charge('rule', key)], { args: () => [request] });
  for (let call = 0; call < 5; call++) refuse('key-1', { plan: { name: 'x'.repeat(500) } });
  refuse('key-2', {});
  expect(label).toHaveBeenCalledTimes(2);
  expect(policy.topRefused()).toEqual([
    { client: 'x'.repeat(100), count: 5 },
    { client: expect.stringMatching(/^#/), count: 1 },
  ]);
  expect(failures).toEqual(['rule']);
});

it('finds a late, steady client in a flood of others, in bounded memory', () => {
  const { policy, refuse } = refusing({ key: 'user' });
  for (let early = 0; early < 256; early++) refuse(`early${early}`, 20);
  for (let stranger = 0; stranger < 50_000; stranger++) {
    refuse(`stranger${stranger}`);
    if (stranger % 50 === 0) refuse('steady');
  }
  const [first] = policy.topRefused();
  expect(first.client).toBe('steady');
  expect(first.count).toBeGreaterThan(900);
  expect(first.count).toBeLessThanOrEqual(1000);
  expect((policy.mostRefused as any).tallies.size).toBeLessThanOrEqual(256);
});

it('forgets within five minutes', () => {
  const { policy, refuse, clock } = refusing({ key: 'user' });
  refuse('ann', 5);
  clock.advanceSync('4m');
  refuse('bob');
  expect(policy.topRefused().map(({ count }) => count)).toEqual([5, 1]);
  clock.advanceSync('1m');
  expect(policy.topRefused()).toEqual([{ client: 'bob', kind: 'user', count: 1 }]);
  clock.advanceSync('1h');
  expect(policy.topRefused()).toEqual([]);
});
