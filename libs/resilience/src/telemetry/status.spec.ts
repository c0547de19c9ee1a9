import { expect, it } from '@jest/globals';
import { statusOf } from './status.js';

it('lists as a gate, once, whatever refuses and has no section of its own', () => {
  const rateLimits = [{ name: 'login' }];
  const snapshot: any = {
    ...{ rateLimits, circuits: [], retries: [], queues: [], upstreams: [], failures: [] },
    policies: { rateLimits, toggles: [{ name: 'beta' }] },
    refusals: [
      { policy: 'login', code: 'rate_limited', count: 9 },
      { policy: 'ban', code: 'rate_limited', count: 1 },
      { policy: 'beta', code: 'overloaded', count: 2 },
      { policy: 'beta', code: 'dropped', count: 3 },
    ],
  };
  const { gates } = statusOf(snapshot, (_subject, totals) => ({ totals, rates: {}, latest: {} }));
  expect(gates.map(({ name, totals }) => [name, totals.refused])).toEqual([
    ['ban', 1],
    ['beta', 5],
  ]);
});
