// One Nest app on a real PostgreSQL, at twice its capacity and on the real clock.
import { arrivalsIn, percentOfCheckouts, servedIn } from '../chain/figures.js';
import { capacityOf, USUAL_SHAPE } from '../chain/shape.js';
import { Users } from '../chain/users.js';
import { compare, type Row } from '../compare.js';
import { findPostgres, startPostgres } from '../monolith/postgres.js';
import type { MonolithCommands, MonolithContender } from '../monolith/server.js';
import { Process } from '../process.js';

const SHAPE = { ...USUAL_SHAPE, replicas: 1, concurrency: 10, queryMs: 100, calls: 2 };
const CONTENDERS: MonolithContender[] = ['ours', 'nothing', 'pool timeout', 'cockatiel'];

/** It is measured from the moment that the crowd comes, so the time to learn counts. */
async function play(contender: MonolithContender, host: string) {
  const server = await Process.start<MonolithCommands>('monolith/server.js');
  const users = new Users(await server.ask('open', { contender, host, shape: SHAPE }), SHAPE, 1);
  await users.arrive(0.5, 3);
  const period = await users.arrive(2, 30);
  await users.leave();
  await server.kill();
  return {
    served: Math.round((100 * servedIn(period, users.visits)) / capacityOf(SHAPE)),
    checkouts: Math.round(percentOfCheckouts(arrivalsIn(period, users.visits))),
  };
}

export default async function* (): AsyncIterable<Row> {
  const bin = findPostgres();
  if (!bin) {
    console.error("The monolith is left out, since it needs Debian's postgresql package.");
    return;
  }
  const postgres = startPostgres(bin);
  const figures: Record<string, Awaited<ReturnType<typeof play>>> = {};
  try {
    for (const contender of CONTENDERS) figures[contender] = await play(contender, postgres.host);
  } finally {
    postgres.stop();
  }
  console.table(figures);
  const samples = Object.entries(figures).map(([name, { served }]): [string, number[]] => [
    name,
    [served],
  ]);
  const labels = {
    case: 'A monolith at twice its capacity',
    unit: '% of the possible',
    target: 0.95,
  };
  yield compare(Object.fromEntries(samples), { ...labels, better: 'higher' });
}
