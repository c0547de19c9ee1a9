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
  peers: string[];
}

/** Compares ours with the best of the peers, round by round. */
export function compare(samples: Record<string, number[]>, comparison: Comparison): Row {
  const { better, peers, ours = 'ours', ...labels } = comparison;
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
