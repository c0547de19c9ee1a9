import assert from 'node:assert/strict';
import { createContenders, type Contender } from '../breaker/contenders.js';
import { compare, inRounds, type Row } from '../compare.js';

type Check = (contender: Contender, calls: number) => Promise<void>;

const answersAll: Check = async (contender, calls) => {
  let right = 0;
  for (let input = 0; input < calls; input++) if ((await contender(input)) === input + 1) right++;
  assert.equal(right, calls);
};

const refusesAll: Check = async (contender, calls) => {
  let refused = 0;
  for (let input = 0; input < calls; input++) {
    try {
      await contender(input);
    } catch (error) {
      if ((error as Error).message !== 'down') refused++;
    }
  }
  assert.equal(refused, calls);
};

const WARM_UP_CALLS = 25_000;
const CALLS = 60_000;

/** CPU nanoseconds a call, garbage collection included. */
function measure(contenders: Record<string, Contender>, check: Check) {
  const timed = Object.entries(contenders).map(([name, contender]) => {
    const round = async (): Promise<number> => {
      // The collection between rounds also throws optimised code away.
      await check(contender, WARM_UP_CALLS);
      const before = process.cpuUsage();
      await check(contender, CALLS);
      const { user, system } = process.cpuUsage(before);
      return ((user + system) * 1000) / CALLS;
    };
    return [name, round] as const;
  });
  return inRounds(Object.fromEntries(timed));
}

const CHEAPER = { unit: 'ns', better: 'lower' } as const;
const INTERFACES = {
  decorator: '@CircuitBreaker',
  wrap: 'Policies.wrap',
  execute: 'CircuitRegistry',
};

function rows(
  samples: Record<string, number[]>,
  title: string,
  target: number,
  peers: string[],
): Row[] {
  return Object.entries(INTERFACES).map(([ours, label]) =>
    compare(samples, { ...CHEAPER, case: `${title}, through ${label}`, target, ours, peers }),
  );
}

export default async function* breaker(): AsyncIterable<Row> {
  const { closed, signalled, failing, smallOrder, largeOrder, keyed, close } =
    await createContenders();

  const whileClosed = await measure(closed, answersAll);
  yield* rows(whileClosed, 'Breaker closed, with a timeout', 0.8, ['opossum']);
  yield compare(whileClosed, {
    ...CHEAPER,
    case: 'Breaker closed, with a timeout, against a peer with an async context and a duration',
    target: 0.8,
    ours: 'decorator',
    peers: ['opossum, tracked'],
  });
  const withSignal = await measure(signalled, answersAll);
  yield* rows(withSignal, 'Breaker closed, with a timeout and a per-call signal', 2, ['cockatiel']);

  for (const [size, contenders] of Object.entries({ small: smallOrder, large: largeOrder })) {
    yield compare(await measure(contenders, answersAll), {
      ...CHEAPER,
      case: `Retry, breaker and timeout, with a ${size} argument`,
      target: 2,
      ours: 'decorator',
      peers: ['cockatiel'],
    });
  }

  for (const contender of Object.values(failing)) {
    for (let input = 0; input < 5; input++) await assert.rejects(contender(input));
  }
  yield* rows(await measure(failing, refusesAll), 'Breaker open', 4, ['opossum', 'cockatiel']);

  // Ten times the keys would give 0.1 if a call's cost grew with their number.
  yield compare(await measure(keyed, answersAll), {
    ...CHEAPER,
    case: 'Breaker closed, 10,000 keyed circuits against 1,000',
    target: 0.7,
    ours: '10,000 keys',
    peers: ['1,000 keys'],
  });
  await close();
}
