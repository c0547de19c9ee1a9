import assert from 'node:assert/strict';
import { compare, inRounds, type Row } from '../compare.js';
import { Contender, CPU, ORIGIN, type Probe } from '../http/contender.js';

const ITEMS = Array.from({ length: 958 }, (_, id) => ({
  id,
  name: `item ${id}`,
  price: id / 4,
  sold: false,
}));
const GET: Probe = { method: 'GET', path: '/items', status: 429 };
const POST: Probe = { ...GET, method: 'POST', body: JSON.stringify(ITEMS) };

const PLATFORMS = [
  { platform: 'Express', peer: 'express-rate-limit', targets: [4, 2.5] },
  { platform: 'Fastify', peer: '@fastify/rate-limit', targets: [2, 1.2] },
] as const;

async function checkRefusal(server: Contender, { path, method }: Probe, isOurs: boolean) {
  const { status, headers } = await server.fetch(path, method);
  assert.equal(status, 429);
  assert.ok(Number(headers.get('retry-after')) > 0);
  // A peer that stands before CORS refuses without its headers, which is less work.
  if (isOurs) assert.equal(headers.get('access-control-allow-origin'), ORIGIN);
}

export default async function* (): AsyncIterable<Row> {
  for (const { platform, peer, targets } of PLATFORMS) {
    const start = (name: string) => Contender.start(platform, `${name}, refusing`);
    const [ours, theirs] = await Promise.all([start('ours'), start(peer)]);
    // The one call that the limit admits.
    for (const server of [ours, theirs]) assert.equal((await server.fetch('/items')).status, 200);

    for (const [kind, probe, count, target] of [
      ['GET', GET, 4800, targets[0]],
      ['53 kB POST', POST, 1920, targets[1]],
    ] as const) {
      const measure = (server: Contender) => async () => {
        const cost = await server.cpuPerRequest(probe, count);
        for (let again = 0; again < 2; again++) await checkRefusal(server, probe, server === ours);
        return cost;
      };
      for (const server of [ours, theirs]) await server.cpuPerRequest(probe, 2 * count);
      const samples = await inRounds({ ours: measure(ours), [peer]: measure(theirs) });
      const title = `A flood refused in a real app, ${platform}, ${kind}`;
      yield compare(samples, { ...CPU, case: title, target, peers: [peer] });
    }
    await Promise.all([ours.stop(), theirs.stop()]);
  }
}
