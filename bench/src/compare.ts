/** One line of the report. A higher ratio is better for us. */
export interface Row {
  case: string;
  ratio: number;
  target: number;
  /** The lowest and highest ratio of any round. */
  spread: [number, number];
  unit: string;
  ours: number;
  peer: number;
  peerName: string;
}

/** A suite is a file in `suites/` with this as its default export. It runs in its own process. */
export type Suite = () => AsyncIterable<Row>;

/** Runs the contenders in turn, each round in a rotated order. A first round only warms up. */
export async function inRounds<Sample>(
  contenders: Record<string, () => Sample | Promise<Sample>>,
  rounds = 7,
): Promise<Record<string, Sample[]>> {
  const entries = Object.entries(contenders);
  const samples: Record<string, Sample[]> = {};
  for (let round = 0; round <= rounds; round++) {
    const start = round % entries.length;
    for (const [name, measure] of [...entries.slice(start), ...entries.slice(0, start)]) {
      globalThis.gc?.();
      // From a new task, so that one contender's async context is not left for the next to copy.
      const sample = await Promise.resolve().then(measure);
      if (round > 0) (samples[name] ??= []).push(sample);
    }
  }
  return samples;
}

export function median(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return ((sorted[Math.floor(middle)] ?? NaN) + (sorted[Math.ceil(middle)] ?? NaN)) / 2;
}

export interface Comparison {
  case: string;
  target: number;
  unit: string;
  better: 'lower' | 'higher';
  /** The name of our contender; `'ours'` unless given. */
  ours?: string;
  /** All the other contenders, unless given. */
  peers?: string[];
}

/** Compares ours with the best of the peers, round by round. */
export function compare(samples: Record<string, number[]>, comparison: Comparison): Row {
  const { better, ours = 'ours', ...rest } = comparison;
  const { peers = Object.keys(samples).filter((name) => name !== ours), ...labels } = rest;
  const of = (name: string): number[] => {
    if (!samples[name]) throw new Error(`${comparison.case}: no contender named ${name}`);
    return samples[name];
  };
  const advantage = (a: number, b: number): number => (better === 'lower' ? b / a : a / b);
  const peerName = peers.reduce((best, name) =>
    advantage(median(of(name)), median(of(best))) > 1 ? name : best,
  );
  const ratios = of(ours).map((value, round) => advantage(value, of(peerName)[round] ?? NaN));
  return {
    ...labels,
    ratio: median(ratios),
    spread: [Math.min(...ratios), Math.max(...ratios)],
    ours: median(of(ours)),
    peer: median(of(peerName)),
    peerName,
  };
}

/** Makes `calls` calls from `callers` loops that each await their answer, and gives the rate. */
export async function callsPerSecond(
  calls: number,
  callers: number,
  call: (index: number) => Promise<unknown>,
): Promise<number> {
  let next = 0;
  const caller = async (): Promise<void> => {
    while (next < calls) await call(next++);
  };
  const startedAt = performance.now();
  await Promise.all(Array.from({ length: callers }, caller));
  return (1000 * calls) / (performance.now() - startedAt);
}

/**
 * A forced collection discards optimised code. Compiling it again takes time, not calls, so every
 * contender gets the same time for it.
 */
export async function warmUp(work: () => Promise<unknown>, ms = 500): Promise<void> {
  const until = performance.now() + ms;
  while (performance.now() < until) await work();
}

/** The CPU time of this process, on all of its threads, so that garbage collection counts. */
export async function cpuMicroseconds(work: () => Promise<unknown>): Promise<number> {
  const before = process.cpuUsage();
  await work();
  const { user, system } = process.cpuUsage(before);
  return user + system;
}
