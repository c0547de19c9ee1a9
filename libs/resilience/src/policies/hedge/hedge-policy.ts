import * as v from 'valibot';
import type { Call, Next } from '../../core/calls/call.js';
import type { Environment } from '../../core/environment.js';
import { ResilienceError } from '../../core/errors.js';
import { DEFAULT_CLASSIFIER, type Classifier } from '../../core/failures/classifier.js';
import { isRefusalAnswer } from '../../core/failures/refusal-answer.js';
import { release } from '../../core/failures/release.js';
import { Latencies } from '../../core/latencies.js';
import { duration, optionsObject, type Duration } from '../../core/option-schemas.js';
import type { Policy, PolicyIdentity } from '../../core/policy.js';
import { deferred, ignore } from '../../core/promises.js';
import { RetryBudget } from '../../core/retry-budget.js';
import { RollingCounts } from '../../core/rolling-counts.js';

/** When a second copy of a slow call is sent. */
export interface HedgeOptions {
  /** Places that give the same name share their latencies and their budget. */
  name?: string;
  /** How long the first copy has. Default: it follows recent latency. */
  after?: Duration;
}

export interface HedgeStats {
  name: string;
  hedges: number;
  /** Second copies that answered first. */
  won: number;
}

export const hedgeSchema = optionsObject({ after: v.optional(duration()) });

type HedgeSettings = v.InferOutput<typeof hedgeSchema>;

/** How one copy ended. */
interface Ending {
  readonly copy: Call;
  readonly outcome: unknown;
  readonly isThrown: boolean;
  readonly isFailure: boolean;
}

const BUDGET = { percentage: 10, window: 10_000, minRetries: 1 };
const FEWEST_SAMPLES = 10;
const SHORTEST_DELAY_MS = 5;
/** The delay in medians. It grows while second copies lose, since those only add load. */
const PATIENCE = { first: 2, least: 1.5, most: 10, afterLoss: 1.1, afterWin: 0.85 };
/** A dependency that has refused this share of recent calls needs less load. */
const SHEDDING = { share: 0.05, windowMs: 2000 };
const [ENDED, REFUSED] = [0, 1];
const OVERTAKEN = new DOMException('Another copy of the call answered first', 'AbortError');

/** Sends a second copy of a call that is slow, and takes the first good answer. */
export class HedgePolicy implements Policy<HedgeSettings, HedgeStats> {
  private readonly totals: HedgeStats;
  private readonly budget = new RetryBudget(BUDGET);
  private readonly latencies = new Latencies(200);
  private patience = PATIENCE.first;
  private readonly recent = new RollingCounts(SHEDDING.windowMs, 2);

  constructor(
    readonly identity: PolicyIdentity,
    public settings: HedgeSettings,
    private readonly environment: Environment,
  ) {
    this.totals = { name: identity.name, hedges: 0, won: 0 };
  }

  async run(call: Call, next: Next, classifier = DEFAULT_CLASSIFIER): Promise<unknown> {
    const { clock } = this.environment;
    this.budget.countCalls(1, clock.now());
    const copies = new Map<Call, Promise<Ending>>();
    const sendCopy = (): void => {
      const copy = call.fork();
      // Two streams must not both reach the reader.
      const keep = (): void => {
        cancelOthers(copy, copies, call);
      };
      copy.watch({ gave: keep, paused: keep });
      copies.set(copy, this.follow(copy, next, classifier));
    };

    sendCopy();
    const [first] = copies.keys();
    const isSlow = deferred();
    const { delayMs } = this;
    const timer = delayMs < Infinity ? clock.setTimer(isSlow.resolve, delayMs) : undefined;
    let ending = await Promise.race([...copies.values(), isSlow.promise.then(ignore)]);
    timer?.cancel();
    const isHedged = !ending && this.mayHedge(call);
    if (isHedged) sendCopy();
    ending ??= await Promise.race(copies.values());
    copies.delete(ending.copy);
    if (ending.isFailure && copies.size > 0) {
      release(ending.outcome);
      ending = await Promise.race(copies.values());
    }

    cancelOthers(ending.copy, copies, call);
    if (isHedged && !ending.isFailure) this.learn(ending.copy !== first);
    if (ending.isThrown) throw ending.outcome;
    return ending.outcome;
  }

  update(settings: HedgeSettings): void {
    this.settings = settings;
  }

  stats(): HedgeStats {
    return { ...this.totals };
  }

  private get delayMs(): number {
    const { latencies, settings } = this;
    if (settings.after !== undefined) return settings.after;
    if (latencies.size < FEWEST_SAMPLES) return Infinity;
    return this.patience * Math.max(SHORTEST_DELAY_MS, latencies.percentile(0.5));
  }

  private learn(hasWon: boolean): void {
    const { least, most, afterLoss, afterWin } = PATIENCE;
    if (hasWon) this.totals.won++;
    this.patience = Math.min(
      most,
      Math.max(least, this.patience * (hasWon ? afterWin : afterLoss)),
    );
  }

  private mayHedge(call: Call): boolean {
    const now = this.environment.clock.now();
    this.recent.advance(now);
    const isShedding = this.recent.total(REFUSED) > SHEDDING.share * this.recent.total(ENDED);
    if (isShedding || call.work.isCancelled || call.hasOutput) return false;
    if (!this.budget.trySpend(now)) return false;
    this.totals.hedges++;
    call.trace?.hedged(this.identity.name);
    return true;
  }

  private async follow(copy: Call, next: Next, classifier: Classifier): Promise<Ending> {
    const { clock } = this.environment;
    const startedAt = clock.now();
    let ending: Ending;
    try {
      const outcome = await next(copy);
      ending = { copy, outcome, isThrown: false, isFailure: classifier.isFailureResult(outcome) };
    } catch (outcome) {
      const isFailure =
        outcome instanceof ResilienceError || copy.isCancelled || classifier.isFailure(outcome);
      ending = { copy, outcome, isThrown: true, isFailure };
    }
    const now = clock.now();
    this.recent.advance(now);
    this.recent.add(ENDED);
    if (!ending.isFailure) this.latencies.add(now - startedAt);
    else if (isRefusalAnswer(ending.outcome)) this.recent.add(REFUSED);
    return ending;
  }
}

function cancelOthers(winner: Call, copies: Map<Call, Promise<Ending>>, call: Call): void {
  for (const [copy, ending] of copies) {
    if (copy === winner || copy.isCancelled) continue;
    copy.cancel(OVERTAKEN);
    call.abandon(
      ending.then(({ outcome }) => {
        release(outcome);
      }),
    );
  }
}
