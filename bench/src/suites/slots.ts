import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { RedisServer } from '../../../test/support/redis-server.js';
import { compare, inRounds, type Row } from '../compare.js';
import { withFleet, type Contender, type Instance } from '../slots/fleets.js';

const PEERS = ['redis-semaphore', 'Bottleneck'] as const;
const CALLERS = 100;
const SLOTS = 10;
const WORK_MS = 20;

/** Has callers on every instance call again and again, checks each answer, and counts them. */
async function drive(
  fleet: Instance[],
  callers: number,
  forMs: number,
  call: (instance: Instance, input: number) => Promise<number>,
): Promise<number> {
  const until = performance.now() + forMs;
  let calls = 0;
  const caller = async (instance: Instance): Promise<void> => {
    while (performance.now() < until) {
      const input = calls++;
      assert.equal(await call(instance, input), input);
    }
  };
  await Promise.all(
    Array.from({ length: callers }, (_, n) => caller(fleet[n % fleet.length] as Instance)),
  );
  return calls;
}

async function* uncontended({ url }: RedisServer): AsyncIterable<Row> {
  const cases = [
    { label: `${CALLERS} callers`, callers: CALLERS, keyed: false, peers: [...PEERS] },
    { label: '1000 callers', callers: 1000, keyed: false, peers: [PEERS[0]] },
    { label: `${CALLERS} callers, 10,000 keys`, callers: CALLERS, keyed: true, peers: [PEERS[0]] },
  ];
  for (const { label, callers, keyed, peers } of cases) {
    const rate = (contender: Contender) => () =>
      withFleet(contender, 4, { url, concurrency: callers, keyed }, async (fleet) => {
        const call = (instance: Instance, input: number) =>
          instance.run(async () => input, `tenant-${input % 10_000}`);
        await drive(fleet, callers, 200, call);
        const startedAt = performance.now();
        return (1000 * (await drive(fleet, callers, 400, call))) / (performance.now() - startedAt);
      });
    const contenders = (['ours', ...peers] as const).map((name) => [name, rate(name)] as const);
    yield compare(await inRounds(Object.fromEntries(contenders), 3), {
      case: `Shared slots, uncontended, 4 instances, ${label}`,
      target: 2,
      unit: 'calls/s',
      better: 'higher',
      peers,
    });
  }
}

async function redisCpuSeconds({ client }: RedisServer): Promise<number> {
  const info = await client.info('cpu');
  return [...info.matchAll(/^used_cpu_(?:sys|user):([\d.]+)/gm)].reduce(
    (sum, [, seconds]) => sum + Number(seconds),
    0,
  );
}

function contend(server: RedisServer, contender: Contender, instances: number) {
  const setup = { url: server.url, concurrency: SLOTS, keyed: false };
  return withFleet(contender, instances, setup, async (fleet) => {
    let [working, workedMs, longestWaitMs] = [0, 0, 0];
    // Use and cost are measured while every caller is there, and not as they join or leave.
    const from = performance.now() + 200;
    const until = from + 1300;
    let started = 0;
    const reading = async (at: number) => {
      await sleep(at - performance.now());
      return { started, cpu: await redisCpuSeconds(server) };
    };
    const readings = Promise.all([reading(from), reading(until)]);
    await drive(fleet, CALLERS, until - performance.now(), (instance, input) => {
      const askedAt = performance.now();
      return instance.run(async () => {
        const startedAt = performance.now();
        longestWaitMs = Math.max(longestWaitMs, startedAt - askedAt);
        started++;
        assert(++working <= SLOTS, `${contender} passed the limit`);
        await sleep(WORK_MS);
        working--;
        workedMs += Math.max(0, Math.min(performance.now(), until) - Math.max(startedAt, from));
        return input;
      }, '');
    });
    const [first, last] = await readings;
    const cpuMicroseconds = (1e6 * (last.cpu - first.cpu)) / (last.started - first.started);
    return { inUse: (100 * workedMs) / (SLOTS * (until - from)), longestWaitMs, cpuMicroseconds };
  });
}

async function* contended(server: RedisServer): AsyncIterable<Row> {
  const runs = await inRounds(
    {
      ours: () => contend(server, 'ours', 4),
      'ours, 40 instances': () => contend(server, 'ours', 40),
      ...Object.fromEntries(PEERS.map((peer) => [peer, () => contend(server, peer, 4)])),
    },
    3,
  );
  const of = (figure: keyof Awaited<ReturnType<typeof contend>>): Record<string, number[]> =>
    Object.fromEntries(
      Object.entries(runs).map(([name, all]) => [name, all.map((run) => run[figure])]),
    );
  const title = `Shared slots, ${SLOTS} slots, ${CALLERS} callers, ${WORK_MS} ms of work`;
  yield compare(
    { ...of('inUse'), 'all slots': [100, 100, 100] },
    {
      case: `${title}: slots in use`,
      target: 0.97,
      unit: '%',
      better: 'higher',
      peers: ['all slots'],
    },
  );
  const lower = { better: 'lower', peers: [...PEERS] as string[] } as const;
  yield compare(of('longestWaitMs'), {
    ...lower,
    case: `${title}: longest wait`,
    target: 1,
    unit: 'ms',
  });
  const cpu = { ...lower, case: `${title}: Redis CPU a call`, unit: 'µs' };
  yield compare(of('cpuMicroseconds'), { ...cpu, target: 3 });
  yield compare(of('cpuMicroseconds'), {
    ...cpu,
    case: `${cpu.case}, 40 instances against 4`,
    target: 0.8,
    ours: 'ours, 40 instances',
    peers: ['ours'],
  });
}

export default async function* slots(): AsyncIterable<Row> {
  const server = await RedisServer.start();
  try {
    yield* uncontended(server);
    yield* contended(server);
  } finally {
    await server.stop();
  }
}
