import assert from 'node:assert/strict';
import { compare, inRounds, median, type Row } from '../compare.js';
import { Contender, type Probe } from '../http/contender.js';

const BARE: Probe = { method: 'GET', path: '/bare', status: 200 };
const ALLOWED: Probe = { ...BARE, path: '/allowed' };
const REFUSED: Probe = { method: 'GET', path: '/refused', status: 429 };
const ITEMS = Array.from({ length: 958 }, (_, id) => ({
  id,
  name: `item ${id}`,
  price: id / 4,
  sold: false,
}));
const REFUSED_POST: Probe = { ...REFUSED, method: 'POST', body: JSON.stringify(ITEMS) };

const SLICE = 320;
/** A difference smaller than this is noise, and would make the ratio as large as one likes. */
const SMALLEST_DIFFERENCE_US = 1;
const CPU = { unit: 'µs of CPU a request', better: 'lower' } as const;

/**
 * Two probes' costs over short alternating slices, so that drift hits both alike. The median
 * leaves out the slices in which a full garbage collection happened to fall.
 */
async function sideBySide(server: Contender, a: Probe, b: Probe): Promise<[number, number]> {
  const costs: [number[], number[]] = [[], []];
  for (let slice = 0; slice < 9; slice++) {
    costs[0].push(await server.cpuPerRequest(a, SLICE));
    costs[1].push(await server.cpuPerRequest(b, SLICE));
  }
  return [median(costs[0]), median(costs[1])];
}

async function addedCpu(server: Contender): Promise<number> {
  const [bare, allowed] = await sideBySide(server, BARE, ALLOWED);
  return Math.max(allowed - bare, SMALLEST_DIFFERENCE_US);
}

async function checkHeaders({ port }: Contender): Promise<void> {
  const { headers } = await fetch(`http://127.0.0.1:${port}/allowed`);
  const [limit, remaining] = ['limit', 'remaining'].map((name) =>
    Number(headers.get(`x-ratelimit-${name}`)),
  );
  assert.equal(remaining, (limit ?? NaN) - 1);
  assert.ok(headers.has('x-ratelimit-reset'));
}

async function* allowedRows(platform: string): AsyncIterable<Row> {
  const servers = await startAll(platform, ['ours', 'ours, all headers', 'throttler']);
  const measures: Record<string, () => Promise<number>> = {};
  for (const [name, server] of Object.entries(servers)) {
    await checkHeaders(server);
    for (let warmUp = 0; warmUp < 2; warmUp++) await addedCpu(server);
    measures[name] = () => addedCpu(server);
  }
  const samples = await inRounds(measures, 9);
  const title = `HTTP on ${platform}, allowed, metrics on: CPU added to a bare route`;
  yield compare(samples, { ...CPU, case: title, target: 2, peers: ['throttler'] });
  yield compare(samples, {
    ...CPU,
    case: `${title}, with the IETF headers too`,
    target: 1,
    ours: 'ours, all headers',
    peers: ['throttler'],
  });
  assert.ok(servers.ours);
  yield await unlimitedRow(platform, servers.ours);
  await stopAll(servers);
}

async function unlimitedRow(platform: string, ours: Contender): Promise<Row> {
  const measure = () => sideBySide(ours, BARE, { ...BARE, unprotected: true });
  await measure();
  const { pairs = [] } = await inRounds({ pairs: measure }, 9);
  return compare(
    { ours: pairs.map(([cost]) => cost), 'no module': pairs.map(([, cost]) => cost) },
    {
      ...CPU,
      case: `HTTP on ${platform}, a route with no policy`,
      target: 0.97,
      peers: ['no module'],
    },
  );
}

type Rival = [ours: string, peer: string, overGet: number, overPost: number];

async function* refusedRows(platform: string, rivals: Rival[]): AsyncIterable<Row> {
  const servers = await startAll(platform, [
    ...new Set(rivals.flatMap(([ours, peer]) => [ours, peer])),
  ]);
  for (const [kind, probe, count] of [
    ['GET', REFUSED, 6 * SLICE],
    ['53 kB POST', REFUSED_POST, 2 * SLICE],
  ] as const) {
    const measures: Record<string, () => Promise<number>> = {};
    for (const [name, server] of Object.entries(servers)) {
      // The one call that the limit admits.
      await fetch(`http://127.0.0.1:${server.port}${probe.path}`, { method: probe.method });
      await server.cpuPerRequest(probe, 5 * count);
      measures[name] = () => server.cpuPerRequest(probe, count);
    }
    const samples = await inRounds(measures, 9);
    for (const [ours, peer, overGet, overPost] of rivals) {
      const title = `HTTP on ${platform}, refused ${kind}, against ${peer}`;
      const target = probe === REFUSED ? overGet : overPost;
      yield compare(samples, { ...CPU, case: title, target, ours, peers: [peer] });
    }
  }
  await stopAll(servers);
}

async function startAll(platform: string, names: string[]): Promise<Record<string, Contender>> {
  const started = names.map(async (name) => [name, await Contender.start(platform, name)] as const);
  return Object.fromEntries(await Promise.all(started));
}

async function stopAll(servers: Record<string, Contender>): Promise<void> {
  await Promise.all(Object.values(servers).map((server) => server.stop()));
}

export default async function* (): AsyncIterable<Row> {
  for (const [platform, middleware] of [
    ['Express', 'express-rate-limit'],
    ['Fastify', '@fastify/rate-limit'],
  ] as const) {
    yield* refusedRows(platform, [
      ['ours', 'throttler', 2, 4],
      ['ours', middleware, 1.5, 1],
      ['ours, with CORS', 'throttler, with CORS', 2, 4],
    ]);
    yield* allowedRows(platform);
  }
}
