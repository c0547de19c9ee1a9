export type Counter =
  | 'calls'
  | 'failures'
  | 'timeouts'
  | 'refused'
  | 'shadowRefused'
  | 'retries'
  | 'retriesWithheld'
  | 'spentMs'
  | 'recoveries';

/** A counter that is missing is zero. */
export type Counts = Partial<Record<Counter, number>>;

export interface Activity {
  /** Since boot. */
  readonly totals: Counts;
  /** A second, over the last ten. */
  readonly rates: Counts;
  /** The `calls` and `failures` by which it is judged. */
  readonly latest: Counts;
}

const WINDOW_MS = 10_000;
/** With little traffic, the verdict reaches further back for this many calls. */
const FEWEST_CALLS = 10;
const LONGEST_MEMORY_MS = 300_000;

export function addCounts(all: readonly Counts[], factor = 1): Counts {
  const sum: Counts = {};
  for (const [counter, count] of all.flatMap(Object.entries) as [Counter, number][]) {
    if (count !== 0) sum[counter] = (sum[counter] ?? 0) + count * factor;
  }
  return sum;
}

export function failingShare({ calls = 0, failures = 0 }: Counts): number {
  return calls && failures / calls;
}

interface Sample {
  readonly atMs: number;
  readonly totals: Counts;
}

/** Turns one policy's totals into what it has done lately. */
export class Trend {
  private readonly samples: Sample[];
  /** Only the samples that followed a call. The first is where the verdict begins. */
  private judged: Sample[];

  constructor(startMs: number) {
    this.samples = [{ atMs: startMs, totals: {} }];
    this.judged = [...this.samples];
  }

  record(totals: Counts, atMs: number): void {
    this.samples.push({ atMs, totals });
    this.forget(totals, atMs);
    if (since(this.judged.at(-1), totals).calls) this.judged.push({ atMs, totals });
  }

  read(totals: Counts, atMs: number): Activity {
    this.forget(totals, atMs);
    const [start] = this.samples;
    const seconds = Math.max(1, (atMs - (start?.atMs ?? atMs)) / 1000);
    const { calls = 0, failures = 0 } = since(this.judged[0], totals);
    return {
      totals: addCounts([totals]),
      rates: addCounts([since(start, totals)], 1 / seconds),
      latest: { calls, failures },
    };
  }

  private forget(totals: Counts, atMs: number): void {
    const isOver = (sample: Sample | undefined, ageMs: number) =>
      sample !== undefined && atMs - sample.atMs >= ageMs;
    while (isOver(this.samples[1], WINDOW_MS)) this.samples.shift();
    // The failures that opened a circuit say nothing once it has closed again.
    if ((since(this.judged[0], totals).recoveries ?? 0) > 0) this.judged = [{ atMs, totals }];
    for (let next = this.judged[1]; isOver(next, WINDOW_MS); next = this.judged[1]) {
      const hasEnough = (since(next, totals).calls ?? 0) >= FEWEST_CALLS;
      if (!hasEnough && !isOver(next, LONGEST_MEMORY_MS)) break;
      this.judged.shift();
    }
  }
}

function since(start: Sample | undefined, totals: Counts): Counts {
  return addCounts([totals, addCounts([start?.totals ?? {}], -1)]);
}
