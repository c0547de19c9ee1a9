import assert from 'node:assert/strict';
import { compare, median, type Row } from '../compare.js';
import { Contender, CPU, printFloor, type Probe } from '../http/contender.js';

const ITEMS: Probe = { method: 'GET', path: '/items', status: 200 };
const SLICE = 96;
const SLICES_IN_A_ROUND = 50;
/** Enough for V8 to have optimised every contender, as in a server that has been up for a minute. */
const WARM_UP = 9600;
const ROUNDS = 5;
/** A difference smaller than this is noise, and would make the ratio as large as one likes. */
const SMALLEST_DIFFERENCE_US = 1;

const BARE = 'no module';
const FLOOR = 'headers alone';
const ELSEWHERE = 'ours, elsewhere';
const CASES = {
  Express: [['a global rule', 'ours', ['throttler', 'express-rate-limit'], 3]],
  Fastify: [
    ['a global rule', 'ours', ['@fastify/rate-limit'], 1],
    ["a route's rule", 'ours, on the route', ['@fastify/rate-limit, on the route'], 1],
  ],
} as const;

type Samples = Record<string, number[]>;

/**
 * For each round, what each app's request costs more than the bare app's. Short slices alternate,
 * so that drift hits all alike, and medians leave out those in which a full garbage collection fell.
 */
async function measure(apps: Map<string, Contender>): Promise<{ bare: number[]; added: Samples }> {
  for (const [name, app] of apps) {
    const { headers } = await app.fetch('/items');
    const isLimited = name !== BARE && name !== ELSEWHERE;
    assert.ok(headers.has('content-security-policy') && headers.has('access-control-allow-origin'));
    assert.equal(headers.get('x-ratelimit-remaining'), isLimited ? '999999999' : null);
    assert.equal(headers.has('x-ratelimit-reset'), isLimited);
    assert.equal((await app.fetch('/other')).status, 200);
  }
  for (const app of apps.values()) await app.cpuPerRequest(ITEMS, WARM_UP);
  const slices: Samples = {};
  for (let slice = 0; slice < ROUNDS * SLICES_IN_A_ROUND; slice++) {
    // Shuffled, so that none always finds the caches as one other left them.
    const order = Array.from(apps, (entry) => [Math.random(), ...entry] as const);
    for (const [, name, app] of order.sort(([a], [b]) => a - b)) {
      (slices[name] ??= []).push(await app.cpuPerRequest(ITEMS, SLICE));
    }
  }
  const { [BARE]: bare = [], ...costs } = slices;
  await Contender.stop(apps.values());

  const byRound = (all: number[]) =>
    Array.from({ length: ROUNDS }, (_, round) =>
      median(all.slice(round * SLICES_IN_A_ROUND, (round + 1) * SLICES_IN_A_ROUND)),
    );
  const added: Samples = {};
  for (const [name, all] of Object.entries(costs)) {
    added[name] = byRound(all.map((cost, slice) => cost - (bare[slice] ?? NaN)));
  }
  return { bare: byRound(bare), added };
}

async function* addedRows(platform: keyof typeof CASES): AsyncIterable<Row> {
  const names = CASES[platform].flatMap(([, ours, peers]) => [ours, ...peers]);
  const { added } = await measure(await Contender.start(platform, BARE, FLOOR, ...names));
  for (const [name, rounds] of Object.entries(added)) {
    added[name] = rounds.map((cost) => Math.max(cost, SMALLEST_DIFFERENCE_US));
  }
  for (const [rule, ours, peers, target] of CASES[platform]) {
    const title = `CPU added to an allowed request in a real app, ${platform}, ${rule}`;
    const row = { ...CPU, case: title, target, peers: [...peers] };
    yield compare(added, { ...row, ours });
    printFloor(compare(added, { ...row, ours: FLOOR }), FLOOR);
  }
}

/** Before Node 24 an async context slows the whole process, which two apps in one cannot show. */
async function unlimitedRow(platform: string): Promise<Row> {
  const isProcessWide = Number.parseInt(process.versions.node) < 24;
  const apps = new Map<string, Contender>();
  for (const names of isProcessWide ? [[BARE], [ELSEWHERE]] : [[BARE, ELSEWHERE]]) {
    for (const [name, app] of await Contender.start(platform, ...names)) apps.set(name, app);
  }
  const { bare, added } = await measure(apps);
  const ours = bare.map((cost, round) => cost + (added[ELSEWHERE]?.[round] ?? NaN));
  const title = `A route with no policy in a real app, ${platform}`;
  return compare({ ours, [BARE]: bare }, { ...CPU, case: title, target: 0.97, peers: [BARE] });
}

export default async function* (): AsyncIterable<Row> {
  for (const platform of ['Express', 'Fastify'] as const) {
    yield* addedRows(platform);
    yield await unlimitedRow(platform);
  }
}
