import { FailureOdds } from './failure-odds.js';
import { median } from './latencies.js';

// Times here are shares of a run's time budget.

/** What runs should take while they are limited. The rest is for waiting, and for bad luck. */
const USUAL_TARGET = 0.3;
/** A success within this shows that there is room. A failure within it shows nothing. */
const QUICK = 0.5;
/** A few slow runs by themselves may be one tenant's, so none must have been quick for this long. */
const SLOW_FOR = 0.5;
/** A backlog of so many budgets, at the rate of so many runs, is no accident of their arrivals. */
const BACKLOG = { budgets: 1.6, runs: 15 };
/** Nor is it if runs are slow anyway, unless it would make them so many times slower. */
const BACKLOG_SLOWS = 3;
/** A run began in a crowd if so many times the usual number were under way, over so many runs. */
const CROWD = { times: 2.2, runs: 200 };
/** The runs that one decision rests on: as many as the limit, within these. */
const SAMPLES = { fewest: 5, most: 25 };
/** A cut to this share of the runs in flight is useless if they still take this share of the time. */
const USELESS = { cut: 0.6, time: 0.9 };
/** So few runs are hardly in each other's way. */
const FEW = 4;
/** Runs that are slow by themselves get this much more time, so that their limit grows. */
const HEADROOM = 1.3;
/** Runs that take no more than this, over their time with nothing in the way, are not queueing. */
const UNHINDERED = 1.1;
/** One miss among such runs may be bad luck. */
const OWN_MISSES = 2;
/** Other routes and instances may be growing into the same room. */
const GROWTH = 1.5;
/** A limit is lifted when it has not been reached for so many budgets, or has served nobody. */
const LIFT_AFTER = 12;

export interface Run {
  readonly startedAt: number;
  /** How many were under way then, itself included. */
  readonly inFlight: number;
  readonly budgetMs: number;
  /** How many runs of a higher priority were under way elsewhere, and may have taken the room. */
  readonly rivals?: number;
}

interface Load {
  readonly inFlight: number;
  readonly crowd: number;
  readonly time: number;
}

interface Sample extends Load {
  readonly startedAt: number;
  readonly endedAt: number;
  readonly hasSucceeded: boolean;
}

/**
 * How many runs can be under way and still meet their deadline. There is no limit until they miss
 * it, or a backlog shows that they will. From then on Little's law gives it.
 */
export class LearntLimit {
  private limit = Infinity;
  private samples: Sample[] = [];
  /** Only the runs that began after this show the present limit. */
  private changedAt = 0;
  private previous: Load | undefined;
  /** What a run takes with nothing in its way. It follows a quicker run sooner than a slower. */
  private unloaded = 0;
  /** Unset until something has succeeded, since only then can it have slowed. */
  private quickAt: number | undefined;
  private usualInFlight = 1;
  private watched = 0;
  private readonly odds = new FailureOdds();
  private unusedAt = Infinity;
  private fruitlessAt = Infinity;

  constructor(private readonly usualTarget = USUAL_TARGET) {}

  get target(): number {
    const { usualTarget, unloaded } = this;
    return Math.max(usualTarget, Math.min(HEADROOM * unloaded, (1 + unloaded) / 2));
  }

  limitAt(now: number): number {
    if (now > this.fruitlessAt) this.quickAt = undefined;
    if (now > Math.min(this.unusedAt, this.fruitlessAt)) this.lift(now);
    return this.limit;
  }

  /** `running` is how many are under way now. */
  record(run: Run, hasSucceeded: boolean, now: number, running: number): void {
    const { startedAt, inFlight, budgetMs, rivals = 0 } = run;
    const time = (now - startedAt) / budgetMs;
    if (!hasSucceeded && time < QUICK) return;
    const sample = {
      startedAt,
      inFlight,
      crowd: inFlight + rivals,
      time,
      endedAt: now,
      hasSucceeded,
    };
    const liftAt = now + LIFT_AFTER * budgetMs;
    if (this.limitAt(now) === Infinity) {
      this.watch(sample);
      if (!this.isLate(now, budgetMs) && !this.hasBacklog(running, budgetMs)) return;
      const latest = this.samples.slice(-SAMPLES.fewest);
      this.previous = loadOf(latest);
      this.unusedAt = this.fruitlessAt = liftAt;
      this.change(throughputOf(latest) * this.target, now);
      return;
    }
    if (inFlight >= this.limit) this.unusedAt = liftAt;
    if (hasSucceeded) this.fruitlessAt = liftAt;
    if (startedAt < this.changedAt) return;
    const wanted = Math.min(Math.max(this.limit, SAMPLES.fewest), SAMPLES.most);
    if (this.samples.push(sample) < wanted) return;
    if (this.areMissesTheirOwn()) this.lift(now);
    else this.adjust(now);
  }

  /** A queue would have held up the runs that succeeded too, unless those came after it had cleared. */
  private areMissesTheirOwn(): boolean {
    const successes = this.samples.filter(({ hasSucceeded }) => hasSucceeded);
    const [first] = successes;
    if (!first || median(successes.map(({ time }) => time)) > UNHINDERED * this.unloaded)
      return false;
    const misses = this.samples.filter(
      (run) => !run.hasSucceeded && run.startedAt > first.startedAt,
    );
    return misses.length >= OWN_MISSES;
  }

  /** What it has seen under the limit counts as usual, or the same runs would soon set it again. */
  private lift(now: number): void {
    const { samples } = this;
    this.unusedAt = this.fruitlessAt = Infinity;
    this.change(Infinity, now);
    for (const sample of samples) this.watch(sample);
  }

  /** Keeps the latest runs since one was within the target. */
  private watch(sample: Sample): void {
    const { inFlight, time, endedAt, hasSucceeded } = sample;
    if (this.samples.push(sample) > BACKLOG.runs) this.samples.shift();
    if (!hasSucceeded) {
      this.odds.failed();
      return;
    }
    this.odds.succeeded(endedAt);
    if (time < Math.max(QUICK, this.target) || this.quickAt === undefined) this.quickAt = endedAt;
    if (time < this.target) this.samples.length = 0;
    this.usualInFlight += (inFlight - this.usualInFlight) / Math.min(++this.watched, CROWD.runs);
    const memory = time < this.unloaded ? SAMPLES.most : CROWD.runs;
    this.unloaded += (time - this.unloaded) / Math.min(this.watched, memory);
  }

  /** A slow failure counts as late, since a queue further down gives up a call that cannot be in time. */
  private isLate(now: number, budgetMs: number): boolean {
    const { samples, quickAt = now } = this;
    const inARow = samples.length - 1 - samples.findLastIndex(({ hasSucceeded }) => hasSucceeded);
    if (inARow < SAMPLES.fewest || now - quickAt < SLOW_FOR * budgetMs) return false;
    return this.odds.isLongRun();
  }

  /** Whether arrivals have so outpaced the answers that the newest runs will be late. */
  private hasBacklog(running: number, budgetMs: number): boolean {
    const [first, last] = [this.samples[0], this.samples[BACKLOG.runs - 1]];
    if (!first || !last || this.quickAt === undefined) return false;
    // When a dependency slows down, the answers to earlier runs thin out though it may have room.
    if (first.inFlight < CROWD.times * this.usualInFlight) return false;
    const msForEach = (last.endedAt - first.endedAt) / (BACKLOG.runs - 1);
    const budgets = Math.max(
      BACKLOG.budgets,
      BACKLOG_SLOWS * median(this.samples.map(({ time }) => time)),
    );
    return running * msForEach > budgets * budgetMs;
  }

  private adjust(now: number): void {
    const { samples, previous, limit } = this;
    const successes = samples.filter(({ hasSucceeded }) => hasSucceeded);
    const present = loadOf(successes);
    if (!present) {
      this.previous = undefined;
      this.change(limit / 2, now);
      return;
    }
    // Small cuts add up, so the comparison is with the last load that made a difference.
    const isNoQuicker =
      previous && present.crowd <= previous.crowd && present.time >= USELESS.time * previous.time;
    const wasUseless = isNoQuicker && present.crowd <= USELESS.cut * previous.crowd;
    if (!isNoQuicker || wasUseless) this.previous = loadOf(samples);
    const isUnloaded = wasUseless || present.crowd <= FEW;
    this.unloaded = isUnloaded ? present.time : Math.min(this.unloaded, present.time);
    const fitting = throughputOf(successes) * this.target;
    if (wasUseless) this.change(previous.inFlight, now);
    else if (present.time <= UNHINDERED * this.unloaded) this.change(GROWTH * limit, now);
    else if (present.time > this.target) this.change(fitting, now);
    // Runs that are in time under light load say nothing against a higher limit.
    else this.change(Math.min(Math.max(limit, fitting), GROWTH * limit), now);
  }

  private change(limit: number, now: number): void {
    this.limit = Math.max(1, Math.ceil(limit));
    this.changedAt = now;
    this.samples = [];
  }
}

/** Runs for each budget of time. */
function throughputOf(samples: readonly Sample[]): number {
  return median(samples.map(({ inFlight, time }) => inFlight / time));
}

/** A run that was cut short hides its true time, so with any of those there is nothing to compare. */
function loadOf(samples: readonly Sample[]): Load | undefined {
  if (samples.length === 0 || samples.some(({ hasSucceeded }) => !hasSucceeded)) return undefined;
  const usual = (figure: keyof Load): number => median(samples.map((sample) => sample[figure]));
  return { inFlight: usual('inFlight'), crowd: usual('crowd'), time: usual('time') };
}
