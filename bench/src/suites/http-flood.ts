import assert from 'node:assert/strict';
import { compare, inRounds, type Row } from '../compare.js';
import { Contender, CPU, ORIGIN, printFloor, type Probe } from '../http/contender.js';

const ITEMS = Array.from({ length: 958 }, (_, id) => ({
  id,
  name: `item ${id}`,
  price: id / 4,
  sold: false,
}));
const GET: Probe = { method: 'GET', path: '/items', status: 429 };
const POST: Probe = { ...GET, method: 'POST', body: JSON.stringify(ITEMS) };

const NEW_URLS: Probe = { ...GET, path: '/items/#?fresh=1' };
const FLOOR = 'node:http';

const PLATFORMS = [
  { platform: 'Express', peer: 'express-rate-limit', targets: [4, 2.5] },
  { platform: 'Fastify', peer: '@fastify/rate-limit', targets: [2, 1.2] },
] as const;

async function checkRefusal(server: Contender, { path, method }: Probe, isOurs: boolean) {
  const { status, headers } = await server.fetch(path.replace('#', '0'), method);
  assert.equal(status, 429);
  assert.ok(Number(headers.get('retry-after')) > 0);
  // A peer that stands before CORS refuses without its headers, which is less work.
  if (isOurs) assert.equal(headers.get('access-control-allow-origin'), ORIGIN);
}

export default async function* (): AsyncIterable<Row> {
  for (const { platform, peer, targets } of PLATFORMS) {
    // A process each, since the garbage of one's bodies would be collected in another's time.
    const servers = new Map<string, Contender>();
    for (const name of ['ours', peer, FLOOR]) {
      for (const [, server] of await Contender.start(platform, `${name}, refusing`)) {
        servers.set(name, server);
        // The one call that the limit admits.
        assert.equal((await server.fetch('/items')).status, name === FLOOR ? 429 : 200);
      }
    }

    for (const [kind, probe, count, target] of [
      ['GET', GET, 4800, targets[0]],
      ['GET of ever-new URLs', NEW_URLS, 4800, 2],
      ['53 kB POST', POST, 1920, targets[1]],
    ] as const) {
      const measures: Record<string, () => Promise<number>> = {};
      for (const [name, server] of servers) {
        await server.cpuPerRequest(probe, 2 * count);
        measures[name] = async () => {
          const cost = await server.cpuPerRequest(probe, count);
          for (let again = 0; again < 2; again++) await checkRefusal(server, probe, name !== peer);
          return cost;
        };
      }
      const samples = await inRounds(measures);
      const title = `A flood refused in a real app, ${platform}, ${kind}`;
      const row = { ...CPU, case: title, target, peers: [peer] };
      yield compare(samples, row);
      printFloor(compare(samples, { ...row, ours: FLOOR }), FLOOR);
    }
    await Contender.stop(servers.values());
  }
}
