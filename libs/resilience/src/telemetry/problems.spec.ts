import { expect, it } from '@jest/globals';
import { problemsOf } from './problems.js';

const idle = { name: 'x', totals: {}, rates: {}, latest: {} };
const queue = (figures: object) => ({
  queues: [
    {
      ...idle,
      depth: 0,
      maxDepth: 1000,
      running: 1,
      concurrency: 1,
      paused: false,
      stalledMs: 0,
      meanRunMs: 0,
      ...figures,
    },
  ],
});
const circuit = (figures: object) => ({ circuits: [{ ...idle, state: 'closed', ...figures }] });
/** Its circuit is open in every case, if only for a URL that has left the list. */
const upstream = (...states: string[]) => ({
  ...circuit({ state: 'open', critical: true }),
  upstreams: [{ ...idle, circuit: 'x', urls: states.map((state) => ({ state })) }],
});

it.each([
  [queue({ depth: 80, stalledMs: 6000 }), 'failing: Queue x is stuck'],
  [queue({ depth: 80, stalledMs: 60_000, meanRunMs: 50_000 }), ''],
  [queue({ depth: 80, stalledMs: 6000, paused: true }), 'degraded: Queue x is paused'],
  [queue({ maxDepth: 0 }), 'failing: Queue x is full'],
  [queue({ depth: 2000, keys: 50 }), ''],
  [queue({ latest: { calls: 100, failures: 10 } }), ''],
  [circuit({ latest: { calls: 1000, failures: 1 } }), ''],
  [circuit({ latest: { calls: 1, failures: 1 } }), 'degraded: Some calls of circuit x fail'],
  [circuit({ state: 'half-open', critical: true }), 'degraded: Circuit x is half-open'],
  [
    { retries: [{ ...idle, rates: { retriesWithheld: 1 } }] },
    'degraded: Retry x has spent its budget',
  ],
  [{ background: [{ ...idle, rates: { failures: 1 } }] }, 'degraded: x failed in the background'],
  [
    { stores: [{ store: 'redis', state: 'up', reason: 'NOPERM' }] },
    'degraded: Store redis refuses some commands',
  ],
  [circuit({ rates: { refused: 3 } }), 'refusing: Circuit x is refusing calls'],
  [upstream('healthy', 'healthy'), ''],
  [upstream('open', 'healthy'), 'degraded: A URL of upstream x is out of service'],
  [upstream('ejected', 'healthy'), 'degraded: A URL of upstream x is out of service'],
  [upstream('open', 'half-open'), 'degraded: A URL of upstream x is out of service'],
  [upstream('open', 'open'), 'down: Upstream x has no URL in service'],
  [
    { upstreams: [{ ...idle, urls: [], latest: { calls: 4, failures: 4 } }] },
    'failing: Most calls of upstream x fail',
  ],
  [{ memory: { heapUsed: 95, heapLimit: 100 } }, 'degraded: The heap is nearly full'],
])('judges case %#', (parts, expected) => {
  const status: any = {
    ...{ phase: 'serving', eventLoop: { delayMs: 0 }, memory: { heapUsed: 1, heapLimit: 100 } },
    ...{
      rateLimits: [],
      gates: [],
      circuits: [],
      retries: [],
      queues: [],
      upstreams: [],
      background: [],
      stores: [],
    },
    ...parts,
  };
  const texts = problemsOf(status).map(({ severity, text }) => `${severity}: ${text}`);
  expect([...new Set(texts)].join()).toBe(expected);
});
