import { digest } from '../core/digest.js';
import { median } from '../core/latencies.js';

/** One URL's totals since it was listed. */
export interface ReplicaStats {
  /** Its origin. A path may hold a token, so only a digest of that follows. */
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

/** How each of an upstream's URLs stands. */
export interface UpstreamStats {
  name: string;
  /** The name of its circuit, if it has one. */
  circuit: string | undefined;
  urls: ReplicaStats[];
}

/** `overtaken` is a request that was given up, and so shows only the least that it would have taken. */
export type ReplicaOutcome = 'successes' | 'failures' | 'refusals' | 'overtaken';

const SAMPLES = 9;
const FEWEST_SAMPLES = 3;
/** A slow request that was given up is taken to go on for so many times as long again. */
const ABANDONED_FOR = 5;
const FIRST_EJECTION_MS = 5000;
const LONGEST_EJECTION_MS = 60_000;
/** How long one that returns takes to get its whole share. */
const RAMP_MS = 10_000;
const FIRST_SHARE = 0.1;

/** One of an upstream's URLs, and how it has been doing. */
export class Replica {
  readonly origin: string;
  readonly shownUrl: string;
  readonly totals = { successes: 0, failures: 0, refusals: 0, ejections: 0 };
  /** The requests under way, the oldest first. */
  readonly running = new Set<{ readonly startedAt: number }>();
  refusedAt = -Infinity;
  succeededAt = -Infinity;
  /** Those of its last few answers, the latest last. */
  private latencies: number[] = [];
  /** Until when each request that was given up may still be taking up room there. */
  private abandoned: number[] = [];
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
    this.shownUrl = url === this.origin ? url : `${this.origin}/~${digest(url).slice(0, 6)}`;
  }

  /** The median. It is 0 until there is an answer. */
  get latencyMs(): number {
    return this.latencies.length > 0 ? median(this.latencies) : 0;
  }

  /** The longest that a request has lately taken there. Unset if nothing shows that. */
  longestMs(now: number): number | undefined {
    const [oldest] = this.running;
    if (!oldest && this.latencies.length === 0) return undefined;
    return Math.max(...this.latencies, now - (oldest?.startedAt ?? now));
  }

  /** The least that its last few answers took, so that one slow answer is no sign. */
  get leastMs(): number {
    return this.latencies.length < FEWEST_SAMPLES
      ? 0
      : Math.min(...this.latencies.slice(-FEWEST_SAMPLES));
  }

  /** Among its last few requests. */
  get recentFailures(): number {
    return this.recent.slice(-SAMPLES).filter(Boolean).length;
  }

  /** Among several times as many, so that a lucky spell does not pass for health. */
  get pastFailures(): number {
    return this.recent.filter(Boolean).length;
  }

  get hasRecord(): boolean {
    return this.recent.length >= FEWEST_SAMPLES;
  }

  load(now: number): number {
    return this.running.size + this.abandoned.filter((until) => until > now).length;
  }

  record(outcome: ReplicaOutcome, latencyMs: number, now: number): void {
    if (outcome !== 'overtaken') this.totals[outcome]++;
    if (outcome === 'successes') this.succeededAt = now;
    if (outcome === 'refusals') {
      this.refusedAt = now;
      return;
    }
    const wasSlow = outcome === 'overtaken' && latencyMs > this.latencyMs;
    if (wasSlow && this.abandoned.push(now + ABANDONED_FOR * latencyMs) > SAMPLES)
      this.abandoned.shift();
    if ((outcome === 'successes' || wasSlow) && this.latencies.push(latencyMs) > SAMPLES)
      this.latencies.shift();
    if (this.recent.push(outcome === 'failures') > 4 * SAMPLES) this.recent.shift();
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
    this.latencies = [];
    this.recent = [];
  }
}
