// The server's CPU for a request that a client over its limit sends again and again.
import assert from 'node:assert/strict';
import { compare, inRounds, type Row } from '../compare.js';
import { Contender, CPU, ORIGIN, PEERS, type Probe } from '../http/contender.js';

const ITEMS = Array.from({ length: 958 }, (_, id) => ({
  id,
  name: `item ${id}`,
  price: id / 4,
  sold: false,
}));
const GET: Probe = { method: 'GET', status: 429 };
const POST: Probe = { method: 'POST', body: JSON.stringify(ITEMS), status: 429 };

const CASES = [
  { kind: 'GET', probe: GET, count: 4800, target: 2 },
  { kind: '53 kB POST', probe: POST, count: 1920, target: 1.5 },
];

async function checkRefusal(server: Contender, { method }: Probe, isOurs: boolean) {
  const { status, headers } = await server.fetch(method);
  assert.equal(status, 429);
  assert.ok(Number(headers.get('retry-after')) > 0);
  // A peer that stands before CORS refuses without its headers, which is less work.
  if (isOurs) assert.equal(headers.get('access-control-allow-origin'), ORIGIN);
}

export default async function* (): AsyncIterable<Row> {
  for (const [platform, peer] of Object.entries(PEERS)) {
    // A process each, since the garbage of one's bodies would be collected in another's time.
    const servers = new Map<string, Contender>();
    for (const name of ['ours', peer]) {
      for (const [, server] of await Contender.start(platform, `${name}, refusing`)) {
        servers.set(name, server);
        // The one call that the limit admits.
        assert.equal((await server.fetch()).status, 200);
      }
    }

    for (const { kind, probe, count, target } of CASES) {
      const measures: Record<string, () => Promise<number>> = {};
      for (const [name, server] of servers) {
        await server.cpuPerRequest(probe, 2 * count);
        measures[name] = async () => {
          const cost = await server.cpuPerRequest(probe, count);
          // The second is a repeat, which we answer by another way than the first.
          for (let again = 0; again < 2; again++) await checkRefusal(server, probe, name !== peer);
          return cost;
        };
      }
      const title = `A repeated ${kind} refused, ${platform}`;
      yield compare(await inRounds(measures, 15), { ...CPU, case: title, target });
    }
    await Contender.stop(servers.values());
  }
}
