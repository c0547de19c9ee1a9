import { writeFileSync } from 'node:fs';
import { compare, type Row } from '../compare.js';
import { measurePeak, offerLoad, PUNCTUAL_MS, type Run } from '../goodput/load.js';
import { plot, type Point } from '../goodput/plot.js';
import { CONTENDERS, HANDLERS, PEERS, type Contender, type Handler } from '../goodput/scenario.js';

const OURS = 'nestjs-breakwater';
const UNDER_CAPACITY = 0.7;
/** The share of the peak to keep at each multiple of it. */
const TARGETS = new Map([
  [2, 0.9],
  [5, 0.95],
  [10, 0.95],
]);
const LEAST_PUNCTUAL = 0.99;
/** Goodput counts as equal within this share. */
const EQUAL = 0.9;

/** The plot needs every contender at every load. The rows need the peers at 5x alone. */
const PLOT = process.env.GOODPUT_PLOT;

type Runs = Record<Contender, Run>;

const mean = (values: number[]): number => values.reduce((a, b) => a + b) / values.length;

async function runAll(handler: Handler, load: number, peak: number): Promise<Runs> {
  const runs: Partial<Runs> = {};
  for (const contender of PLOT || load === 5 ? CONTENDERS : ([OURS] as const)) {
    const warmUpSeconds = load < 1 ? 0 : 2;
    const seconds = load < 1 ? 2 : load === 5 ? 5 : 3;
    const run = await offerLoad(contender, handler, {
      perSecond: load * peak,
      warmUpSeconds,
      seconds,
    });
    console.log(
      `  ${handler}, ${load}x, ${contender}: ${mean(run.goodputs).toFixed(0)} of ${peak.toFixed(0)}` +
        ` a second, p99 ${run.p99Ms.toFixed(0)} ms, ${(100 * run.punctual).toFixed(1)}% sent on time`,
    );
    runs[contender] = run;
  }
  return runs as Runs;
}

/** Against the quickest peer of equal goodput or, if there is none, the one that comes closest. */
function latencyRow(handler: Handler, runs: Runs): Row {
  const goodput = (contender: Contender): number => mean(runs[contender].goodputs);
  const bar = Math.min(EQUAL * goodput(OURS), Math.max(...PEERS.map(goodput)));
  return compare(Object.fromEntries(CONTENDERS.map((name) => [name, [runs[name].p99Ms]])), {
    case: `p99 of the admitted at 5x capacity, ${handler}`,
    target: 2,
    unit: 'ms',
    better: 'lower',
    ours: OURS,
    peers: PEERS.filter((peer) => goodput(peer) >= bar),
  });
}

export default async function* goodput(): AsyncIterable<Row> {
  const points: Point[] = [];
  const punctual: number[] = [];
  for (const handler of HANDLERS) {
    const peak = await measurePeak(handler);
    for (const load of [...(PLOT ? [UNDER_CAPACITY] : []), ...TARGETS.keys()]) {
      const runs = await runAll(handler, load, peak);
      for (const [contender, run] of Object.entries(runs) as [Contender, Run][]) {
        const share = mean(run.goodputs) / peak;
        points.push({ handler, contender, load, goodput: share, p99Ms: run.p99Ms });
        punctual.push(run.punctual);
      }
      const target = TARGETS.get(load);
      if (!target) continue;
      const ours = runs[OURS].goodputs;
      yield compare(
        { ours, peak: ours.map(() => peak) },
        {
          case: `Goodput at ${load}x capacity, ${handler}`,
          target,
          unit: 'answers/s',
          better: 'higher',
          peers: ['peak'],
        },
      );
      if (load === 5) yield latencyRow(handler, runs);
    }
  }

  const worst = Math.min(...punctual);
  yield {
    case: `Goodput: requests sent within ${PUNCTUAL_MS} ms of their planned moment, in the worst run`,
    ratio: worst,
    target: LEAST_PUNCTUAL,
    spread: [worst, Math.max(...punctual)],
    unit: '%',
    ours: 100 * worst,
    peer: 100,
    peerName: 'all',
  };
  if (PLOT) writeFileSync(PLOT, plot(points));
}
