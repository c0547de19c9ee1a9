import type { Call } from '../../core/calls/call.js';
import type { Environment } from '../../core/environment.js';
import { OverloadedError } from '../../core/errors.js';
import { LearntLimit, type Run } from '../../core/learnt-limit.js';
import { LinkedList, type Linked } from '../../core/linked-list.js';
import { PRIORITIES, type PriorityLevel } from '../../core/priority.js';
import { deferred, type Deferred } from '../../core/promises.js';
import { Timetable } from '../../core/timetable.js';

/** Routes that share a dependency share its latency, so those that aim lower give way to the others. */
const TARGETS: Partial<Record<PriorityLevel, number>> = { high: 0.6, low: 0.25 };
/** Once the oldest waiter has used this much of its deadline, the newest has the better chance. */
const STALE = 0.1;
const MOST_WAITERS = 10_000;

export interface AdmissionStats {
  /** Such as `Orders.create`. */
  readonly route: string;
  /** 0 while it holds nobody back. */
  readonly limit: number;
  readonly running: number;
  readonly waiting: number;
}

interface Waiter extends Linked<Waiter> {
  readonly line: LinkedList<Waiter>;
  readonly arrivedAt: number;
  readonly turn: Deferred<Run>;
}

/** An app's routes. Any two of them may depend on the same thing. */
class AllRoutes {
  /** By priority, how many requests are under way. */
  private readonly running = PRIORITIES.map(() => 0);

  count(rank: number, change: number): void {
    this.running[rank] = (this.running[rank] ?? 0) + change;
  }

  runningAbove(rank: number): number {
    return this.running.reduce((sum, count, other) => (other < rank ? sum + count : sum), 0);
  }
}

/** Lets in as many of one route's requests as can meet its deadline. The rest wait, or are refused. */
export class RouteAdmission {
  private readonly learnt: LearntLimit;
  private readonly lines = PRIORITIES.map(() => new LinkedList<Waiter>());
  private readonly waiters: Timetable<Waiter>;
  private readonly all: AllRoutes;
  private readonly rank: number;
  private running = 0;

  constructor(
    private readonly route: string,
    private readonly budgetMs: number,
    priority: PriorityLevel | undefined,
    private readonly environment: Environment,
  ) {
    this.all = environment.service(AllRoutes);
    this.rank = PRIORITIES.indexOf(priority ?? 'normal');
    this.learnt = new LearntLimit(TARGETS[priority ?? 'normal']);
    this.waiters = new Timetable(environment.clock, (waiter) => {
      this.remove(waiter).reject(this.refuse());
    });
  }

  /** Gives a promise only if the request must wait. Each run that it gives must `leave`. */
  enter(call: Call): Run | Promise<Run> {
    const now = this.environment.clock.now();
    this.fill(now);
    if (this.running < this.learnt.limitAt(now)) return this.start(now);
    const line = this.lines[PRIORITIES.indexOf(call.priority ?? 'normal')];
    if (!line || this.waiters.size >= MOST_WAITERS) return Promise.reject(this.refuse());
    const waiter = {
      line,
      arrivedAt: now,
      turn: deferred<Run>(),
      previous: undefined,
      next: undefined,
    };
    line.push(waiter);
    // Half of the time that it can spare is kept for a run that takes longer than most.
    this.waiters.set(waiter, now + ((1 - this.learnt.target) / 2) * this.budgetMs);
    const stopListening = call.onCancel((reason) => {
      if (this.waiters.has(waiter)) this.remove(waiter).reject(reason);
    });
    return waiter.turn.promise.finally(stopListening);
  }

  /** With no outcome, nothing is learnt from the run. */
  leave(run: Run, hasSucceeded: boolean | undefined, pausedMs = 0): void {
    const now = this.environment.clock.now();
    this.running--;
    this.all.count(this.rank, -1);
    // Quick failures with pauses between them show a dependency that is down, and not a slow one.
    const timed = hasSucceeded ? run : { ...run, startedAt: run.startedAt + pausedMs };
    if (hasSucceeded !== undefined) this.learnt.record(timed, hasSucceeded, now, this.running);
    this.fill(now);
  }

  stats(): AdmissionStats {
    const { route, running, waiters, learnt } = this;
    const limit = learnt.limitAt(this.environment.clock.now());
    return { route, limit: limit < Infinity ? limit : 0, running, waiting: waiters.size };
  }

  private fill(now: number): void {
    if (this.waiters.size === 0) return;
    for (const line of this.lines) {
      while (line.first && line.last && this.running < this.learnt.limitAt(now)) {
        const isStale = now - line.first.arrivedAt > STALE * this.budgetMs;
        this.remove(isStale ? line.last : line.first).resolve(this.start(now));
      }
    }
  }

  private start(now: number): Run {
    const { all, rank, budgetMs } = this;
    all.count(rank, 1);
    return { startedAt: now, inFlight: ++this.running, budgetMs, rivals: all.runningAbove(rank) };
  }

  private remove(waiter: Waiter): Deferred<Run> {
    waiter.line.remove(waiter);
    this.waiters.delete(waiter);
    return waiter.turn;
  }

  private refuse(): OverloadedError {
    this.environment.events.refused(`admission:${this.route}`, 'overloaded');
    return new OverloadedError('overloaded', 'admission');
  }
}
