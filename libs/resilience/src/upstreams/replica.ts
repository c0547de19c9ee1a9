import { Latencies } from '../core/latencies.js';

/** One URL's totals since it was listed. */
export interface ReplicaStats {
  url: string;
  /** `ejected`: it is left out for being much slower than its peers, or failing more. */
  state: 'healthy' | 'ejected' | 'half-open' | 'open';
  running: number;
  successes: number;
  failures: number;
  /** Requests that it answered with 429 or 503. */
  refusals: number;
  ejections: number;
  /** The median of its last few answers. */
  latencyMs: number;
}

/** `overtaken` is a request that was given up, and so shows only the least that it would have taken. */
export type ReplicaOutcome = 'successes' | 'failures' | 'refusals' | 'overtaken';

const SAMPLES = 9;
const FEWEST_SAMPLES = 3;
const FIRST_EJECTION_MS = 5000;
const LONGEST_EJECTION_MS = 60_000;
/** How long one that returns takes to get its whole share. */
const RAMP_MS = 10_000;
const FIRST_SHARE = 0.1;

/** One of an upstream's URLs, and how it has been doing. */
export class Replica {
  readonly origin: string;
  readonly totals = { running: 0, successes: 0, failures: 0, refusals: 0, ejections: 0 };
  private latencies = new Latencies(SAMPLES);
  /** Whether each of its last few requests failed. */
  private recent: boolean[] = [];
  private returnsAt = -Infinity;
  private ejectionMs = 0;

  constructor(
    readonly url: string,
    /** Its circuit's key. An upstream's only URL has none. */
    readonly key: string | undefined,
  ) {
    this.origin = new URL(url).origin;
  }

  /** Unset until there are enough answers to tell. */
  get latencyMs(): number | undefined {
    return this.latencies.size < FEWEST_SAMPLES ? undefined : this.latencies.percentile(0.5);
  }

  get recentFailures(): number {
    return this.recent.filter(Boolean).length;
  }

  get hasRecord(): boolean {
    return this.recent.length >= FEWEST_SAMPLES;
  }

  record(outcome: ReplicaOutcome, latencyMs: number): void {
    if (outcome !== 'overtaken') this.totals[outcome]++;
    if (outcome === 'refusals') return;
    const isInformative =
      outcome === 'successes' || (outcome === 'overtaken' && latencyMs > (this.latencyMs ?? 0));
    if (isInformative) this.latencies.add(latencyMs);
    if (this.recent.push(outcome === 'failures') > SAMPLES) this.recent.shift();
  }

  isEjected(now: number): boolean {
    return now < this.returnsAt;
  }

  /** From 0 to 1: how much of an equal share it should get. */
  share(now: number): number {
    return this.isEjected(now) ? 0 : Math.min(1, FIRST_SHARE + (now - this.returnsAt) / RAMP_MS);
  }

  /** One that is left out again soon after its return stays out twice as long. */
  eject(now: number): void {
    const isRelapse = now < this.returnsAt + LONGEST_EJECTION_MS;
    this.ejectionMs = isRelapse
      ? Math.min(2 * this.ejectionMs, LONGEST_EJECTION_MS)
      : FIRST_EJECTION_MS;
    this.returnsAt = now + this.ejectionMs;
    this.totals.ejections++;
    this.latencies = new Latencies(SAMPLES);
    this.recent = [];
  }
}
