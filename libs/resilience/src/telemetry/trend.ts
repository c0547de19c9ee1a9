import { LAST_CALLS } from '../core/last-calls.js';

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
const LONGEST_MEMORY_MS = 300_000;
const WORRYING_STREAK = 3;

export function addCounts(all: readonly Counts[], factor = 1): Counts {
  const sum: Counts = {};
  for (const [counter, count] of all.flatMap(Object.entries) as [Counter, number][]) {
    if (count !== 0) sum[counter] = (sum[counter] ?? 0) + count * factor;
  }
  return sum;
}

export function addActivities(all: readonly Activity[]): Activity {
  const sum = (part: keyof Activity) => addCounts(all.map((activity) => activity[part]));
  return { totals: sum('totals'), rates: sum('rates'), latest: sum('latest') };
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
  /** The first is where the last ten seconds begin. */
  private readonly samples: Sample[];
  /** Only the samples that followed a call. Calls before the first are too old to judge by. */
  private readonly busy: Sample[];
  /** The totals when its circuit was last seen to have closed again. */
  private recovered: Counts = {};

  constructor(startMs: number) {
    this.samples = [{ atMs: startMs, totals: {} }];
    this.busy = [...this.samples];
  }

  record(totals: Counts, atMs: number): void {
    this.samples.push({ atMs, totals });
    this.forget(totals, atMs);
    if (since(this.busy.at(-1)?.totals, totals).calls) this.busy.push({ atMs, totals });
  }

  /** `lastCalls` says whether each of the last ten calls failed, the oldest first. */
  read(totals: Counts, atMs: number, lastCalls: readonly boolean[] = []): Activity {
    this.forget(totals, atMs);
    const [start] = this.samples;
    const seconds = Math.max(1, (atMs - (start?.atMs ?? atMs)) / 1000);
    const inWindow = since(start?.totals, totals);
    // The failures that opened a circuit say nothing once it has closed again.
    const judged = inWindow.recoveries ? since(this.recovered, totals) : inWindow;
    const { calls: remembered = 0 } = since(this.busy[0]?.totals, totals);
    return {
      totals: addCounts([totals]),
      rates: addCounts([inWindow], 1 / seconds),
      latest: judgedCalls(judged, lastCalls.slice(Math.max(0, lastCalls.length - remembered))),
    };
  }

  private forget(totals: Counts, atMs: number): void {
    const isOver = (sample: Sample | undefined, ageMs: number) =>
      sample !== undefined && atMs - sample.atMs >= ageMs;
    const isNeedless = (next: Sample | undefined) =>
      next !== undefined && (since(next.totals, totals).calls ?? 0) >= LAST_CALLS;
    while (isOver(this.samples[1], WINDOW_MS)) this.samples.shift();
    while (isOver(this.busy[1], LONGEST_MEMORY_MS) || isNeedless(this.busy[1])) this.busy.shift();
    if (totals.recoveries !== this.recovered.recoveries) this.recovered = totals;
  }
}

/**
 * Ten seconds give a steady verdict under traffic. The last ten calls stand in when those seconds
 * had fewer, and when a run of failures has begun that the seconds would drown.
 */
function judgedCalls({ calls = 0, failures = 0 }: Counts, lastCalls: readonly boolean[]): Counts {
  const inWindow = { calls, failures };
  const last = { calls: lastCalls.length, failures: lastCalls.filter(Boolean).length };
  const streak = lastCalls.length - 1 - lastCalls.lastIndexOf(false);
  const isWorsening = streak >= WORRYING_STREAK && failingShare(last) > failingShare(inWindow);
  return calls < last.calls || isWorsening ? last : inWindow;
}

function since(start: Counts = {}, totals: Counts): Counts {
  return addCounts([totals, addCounts([start], -1)]);
}
