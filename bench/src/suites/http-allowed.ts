import assert from 'node:assert/strict';
import { compare, inRounds, median, type Row } from '../compare.js';
import { Contender, CPU, type Probe } from '../http/contender.js';

const ITEMS: Probe = { method: 'GET', path: '/items', status: 200 };
const UNPROTECTED: Probe = { ...ITEMS, unprotected: true };
const SLICE = 160;
const ROUNDS = 5;
/** A difference smaller than this is noise, and would make the ratio as large as one likes. */
const SMALLEST_DIFFERENCE_US = 1;

const CASES = [
  ['Express', 'a global rule', 'ours', ['throttler', 'express-rate-limit'], 3],
  ['Fastify', 'a global rule', 'ours', ['@fastify/rate-limit'], 1],
  ['Fastify', "a route's rule", 'ours, on the route', ['@fastify/rate-limit, on the route'], 1],
] as const;

/**
 * A request's cost with and without the contender, over short alternating slices so that drift
 * hits both alike. Medians leave out the slices in which a full garbage collection fell.
 */
async function sideBySide(server: Contender): Promise<{ bare: number; added: number }> {
  const bare: number[] = [];
  const added: number[] = [];
  for (let slice = 0; slice < 15; slice++) {
    const without = await server.cpuPerRequest(UNPROTECTED, SLICE);
    bare.push(without);
    added.push((await server.cpuPerRequest(ITEMS, SLICE)) - without);
  }
  return { bare: median(bare), added: median(added) };
}

async function startWarm(platform: string, name: string, isLimited: boolean): Promise<Contender> {
  const server = await Contender.start(platform, name);
  const { headers } = await server.fetch('/items');
  assert.ok(headers.has('content-security-policy') && headers.has('access-control-allow-origin'));
  assert.equal(headers.get('x-ratelimit-remaining'), isLimited ? '999999999' : null);
  assert.equal(headers.has('x-ratelimit-reset'), isLimited);
  assert.equal((await server.fetch('/other')).status, 200);
  await sideBySide(server);
  return server;
}

async function addedRow([platform, rule, ours, peers, target]: (typeof CASES)[number]) {
  const servers: Contender[] = [];
  const measures: Record<string, () => Promise<number>> = {};
  for (const name of [ours, ...peers]) {
    const server = await startWarm(platform, name, true);
    servers.push(server);
    measures[name] = async () => Math.max((await sideBySide(server)).added, SMALLEST_DIFFERENCE_US);
  }
  const samples = await inRounds(measures, ROUNDS);
  await Promise.all(servers.map((server) => server.stop()));
  const title = `CPU added to an allowed request in a real app, ${platform}, ${rule}`;
  return compare(samples, { ...CPU, case: title, target, ours, peers: [...peers] });
}

/** Before Node 24 an async context slows the whole process, which two apps in one cannot show. */
async function unlimitedRow(platform: string): Promise<Row> {
  const server = await startWarm(platform, 'ours, elsewhere', false);
  const isProcessWide = Number.parseInt(process.versions.node) < 24;
  const apart = isProcessWide ? await startWarm(platform, 'no module', false) : undefined;
  const measure = async () => {
    const { bare, added } = await sideBySide(server);
    return { ours: bare + added, without: apart ? (await sideBySide(apart)).bare : bare };
  };
  const { pairs = [] } = await inRounds({ pairs: measure }, ROUNDS);
  await Promise.all([server.stop(), apart?.stop()]);
  const title = `A route with no policy in a real app, ${platform}`;
  return compare(
    { ours: pairs.map(({ ours }) => ours), 'no module': pairs.map(({ without }) => without) },
    { ...CPU, case: title, target: 0.97, peers: ['no module'] },
  );
}

export default async function* (): AsyncIterable<Row> {
  for (const one of CASES) yield await addedRow(one);
  for (const platform of ['Express', 'Fastify']) yield await unlimitedRow(platform);
}
