import { Agent, setGlobalDispatcher } from 'undici';
import { Client } from './client.js';
import { ours } from './ours.js';
import { plain, tuned, type Contender, type Service } from './peers.js';
import { World, type Handler } from './services.js';
import { randomFrom, type System } from './system.js';
import { mostPossible, troubleOf, usersOf, type User } from './users.js';
import { VirtualClock } from './virtual-clock.js';

export const CONTENDERS = {
  plain,
  tuned,
  ours,
  known: (world: World) => ours(world, 'known'),
  adaptive: (world: World) => ours(world, 'adaptive'),
};
export type ContenderName = keyof typeof CONTENDERS;

export interface Score {
  /** Both are percentages: of the most possible, and of the checkouts that came. */
  readonly served: number;
  readonly checkouts: number;
  readonly callsWhileDown: number;
}

/** Gives the gateways' URLs. */
async function build(world: World, contender: Contender): Promise<string[]> {
  const { pods, pool, gateways, hasMiddle, trouble } = world.system;
  const serve = async (role: Service['role'], handler: Handler, next: string[] = []) =>
    contender.serve({ role, handler, next, isLastHop: handler === world.order });
  const tier = (length: number, ...service: Parameters<typeof serve>) =>
    Promise.all(Array.from({ length }, async () => world.listen(await serve(...service))));
  if (trouble === 'monolith') {
    const query = world.pod(0, pods * pool);
    return tier(gateways, 'gateway', (route, kind, send) =>
      world.order(route, kind, () => query(route, kind, send)),
    );
  }
  const listeners = Array.from({ length: pods }, (_, index) =>
    serve('pod', world.pod(index, pool, contender.poolWaitMs)),
  );
  const urls = await world.expose(await Promise.all(listeners));
  if (!hasMiddle) return tier(gateways, 'gateway', world.order, urls);
  return tier(gateways, 'gateway', world.relay, await tier(1, 'middle', world.order, urls));
}

export async function play(system: System, name: ContenderName): Promise<Score> {
  const { deadlineMs, tries } = system;
  const clock = new VirtualClock();
  const world = new World(system, clock);
  const contender: Contender = CONTENDERS[name](world);
  const agent = new Agent({ keepAliveTimeout: 600_000, connect: { timeout: 0 } });
  setGlobalDispatcher(agent);
  Math.random = randomFrom(system.seed + 3e6);
  const gateways = (await build(world, contender)).map((url) => new Client(url, clock));

  const users = usersOf(system);
  const served = new Set<User>();
  const visit = async (user: User, index: number): Promise<void> => {
    const gateway = gateways[index % gateways.length];
    for (let tried = 0; tried < tries && !served.has(user); tried++) {
      // A user waits a moment longer than the deadline, and so hears a 504.
      await gateway
        ?.ask(world.methodOf(user.route), `/${user.route}/${user.kind}`, deadlineMs + 1)
        .then(
          () => served.add(user),
          () => undefined,
        );
    }
  };
  const { from, to, mendedAt } = troubleOf(system);
  clock.setTimer(() => (world.isTroubled = true), from);
  if (mendedAt < Infinity) clock.setTimer(() => (world.isTroubled = false), mendedAt);
  users.forEach((user, index) => clock.setTimer(() => void visit(user, index), user.arrivesAt));
  await clock.runUntil(to + deadlineMs);

  const counted = users.filter(({ counts }) => counts);
  const checkouts = counted.filter(({ route }) => route === 'checkout');
  const percent = (some: User[], of: number): number =>
    Math.min(100, (100 * some.filter((user) => served.has(user)).length) / of);
  const { callsWhileDown } = world;
  const score = {
    served: percent(counted, mostPossible(system, counted)),
    checkouts: percent(checkouts, checkouts.length),
    callsWhileDown,
  };
  await agent.destroy();
  world.close();
  await contender.close?.();
  return score;
}
