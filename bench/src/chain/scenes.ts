import type { Chain } from './chain.js';
import { arrivalsIn, percentAtFirstTry, percentOfCheckouts, servedIn, waitMs } from './figures.js';
import type { Trouble } from './service.js';
import { capacityOf } from './shape.js';
import { Users, type Visit } from './users.js';

/** Outside an overload, users ask for this share of the capacity. */
const CALM = 0.5;
/** Enough for 2,000 users. */
const TAIL_SECONDS = 105;
const SLOWDOWN = 4;

export interface Figure {
  name: string;
  value: number;
  unit: '%' | 'ms';
  /** The percentage to reach; or for a time, how many times shorter than the best peer's. */
  target: number;
}

export interface Direction {
  /** Of calm before the trouble, in which a contender can learn what is usual. */
  calmSeconds: number;
  /** Multiplies the length of each period that is measured. */
  stretch: number;
  /** Multiplies the number of users. */
  crowd: number;
  seed: number;
}

export const USUAL_DIRECTION: Direction = { calmSeconds: 2, stretch: 1, crowd: 1, seed: 1 };

interface Stage {
  chain: Chain;
  visits: Visit[];
  /** Lets users come for a period that is not measured. */
  pass: Users['arrive'];
  measure: Users['arrive'];
}

/** The figures can be worked out only when the last user has left. */
type Script = (stage: Stage) => Promise<() => Figure[]>;

const share = (name: string, value: number, target = 99): Figure => ({
  name,
  value,
  unit: '%',
  target,
});

const overload: Script = async ({ chain, visits, pass, measure }) => {
  await pass(2, 1);
  const period = await measure(2, 9);
  // Or the last users' further tries would meet an idle chain.
  await pass(2, 1.5);
  return () => [
    share(
      'served, of the possible',
      (100 * servedIn(period, visits)) / capacityOf(chain.shape),
      95,
    ),
    share('checkouts served', percentOfCheckouts(arrivalsIn(period, visits))),
  ];
};

const slowDatabase: Script = async ({ chain, visits, pass, measure }) => {
  await chain.slowDownDatabase(SLOWDOWN);
  const slow = await measure(CALM, 10);
  await chain.slowDownDatabase(1);
  await pass(CALM, 2);
  const after = await measure(CALM, 3);
  const possible = capacityOf(chain.shape) / SLOWDOWN;
  return () => [
    share('served, of the possible', (100 * servedIn(slow, visits)) / possible, 75),
    share('first tries served, from 2 s after', percentAtFirstTry(arrivalsIn(after, visits))),
  ];
};

const burst: Script = async ({ visits, pass, measure }) => {
  await pass(4, 2);
  await pass(CALM, 2);
  const after = await measure(CALM, 4);
  return () => [
    share('first tries served, from 2 s after', percentAtFirstTry(arrivalsIn(after, visits))),
  ];
};

/** It is measured from the moment that the trouble begins, so the time to notice it counts. */
function troubled(replicas: 'one' | 'all', trouble: Trouble, timesShorter: number): Script {
  return async ({ chain, visits, measure }) => {
    await chain.trouble(replicas, trouble);
    const period = await measure(CALM, TAIL_SECONDS);
    return () => {
      const arrivals = arrivalsIn(period, visits);
      const p99 = waitMs(0.99, arrivals);
      return [
        share('first tries served', percentAtFirstTry(arrivals)),
        { name: 'p99', value: p99, unit: 'ms', target: timesShorter },
      ];
    };
  };
}

const restart: Script = async (stage) => {
  await stage.pass(2, 2);
  const restarted = stage.chain.restart().then(() => true);
  while (!(await Promise.race([restarted, Promise.resolve(false)]))) await stage.pass(2, 0.25);
  return overload(stage);
};

export interface Scene {
  title: string;
  script: Script;
  /** It is long and takes little CPU, so the contenders play it at the same time. */
  isLight?: boolean;
}

export const SCENES = {
  overload: { title: 'Twice the capacity', script: overload },
  slow: { title: 'The database is four times slower for 10 s', script: slowDatabase },
  burst: { title: 'A burst of 2 s', script: burst },
  late: {
    title: 'One replica is 500 ms late',
    isLight: true,
    script: troubled('one', { share: 1, lateMs: 500 }, 2),
  },
  flaky: {
    title: 'One replica fails half its calls',
    isLight: true,
    script: troubled('one', { share: 0.5, fails: true }, 1),
  },
  tail: {
    title: 'One call in 50 takes a second',
    isLight: true,
    script: troubled('all', { share: 0.02, lateMs: 1000 }, 2),
  },
} satisfies Record<string, Scene>;

/** These have no place in the suite, and are played by hand. */
export const FURTHER_SCENES = {
  restart: { title: 'A cold restart at twice the capacity', script: restart },
  calm: { title: 'Nothing is wrong', script: troubled('all', { share: 0 }, 1) },
} satisfies Record<string, Scene>;

/** A process that has only just started is slow enough to spoil its first scene. */
export async function warmUp(chain: Chain): Promise<void> {
  const users = new Users(await chain.open(1), chain.shape, 1);
  await users.arrive(1, 1.5);
  await users.leave();
}

export async function play(chain: Chain, { script }: Scene, direction: Direction) {
  const { calmSeconds, stretch, crowd, seed } = direction;
  const users = new Users(await chain.open(seed), chain.shape, seed);
  const { visits } = users;
  const pass: Stage['pass'] = (load, seconds) => users.arrive(crowd * load, seconds);
  const measure: Stage['measure'] = (load, seconds) => pass(load, stretch * seconds);
  await pass(CALM, calmSeconds);
  const figures = await script({ chain, visits, pass, measure });
  await users.leave();
  return { figures: figures(), visits };
}
