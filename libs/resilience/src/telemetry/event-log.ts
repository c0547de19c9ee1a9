import { Logger } from '@nestjs/common';
import type { Environment, Lifecycle } from '../core/environment.js';
import type { JobEvent, ResilienceEvent } from '../core/events.js';
import { EventCounts, type RefusalCount } from './event-counts.js';
import { LogBudget } from './log-budget.js';
import {
  changeEntry,
  controlEntry,
  errorEntry,
  lostJobsEntry,
  refusalEntry,
  stateAfter,
  subjectOf,
  summary,
  unrecordedEntry,
  type Change,
} from './log-entries.js';

/** Node prints no more of an array than this. */
const IDS_IN_AN_ENTRY = 100;
const MOST_IDS_OF_A_QUEUE = 1000;

/** Writes an application's events to Nest's logger, at a rate that no flood can raise. */
export class EventLog {
  readonly counts = new EventCounts();
  private readonly logger = new Logger('Resilience');
  private readonly lifecycle: Lifecycle;
  private readonly lastStates = new Map<string, string>();
  /** By queue, the jobs that never ran and got no entry of their own. */
  private readonly lostJobs = new Map<string, string[]>();
  // Each kind has its own budget, so that a storm of one hides none of the others.
  private readonly refusals: LogBudget<RefusalCount>;
  private readonly changes: LogBudget<string>;
  private readonly errors: LogBudget<string>;
  private readonly controls: LogBudget<string>;

  constructor({ clock, events, lifecycle }: Environment) {
    this.lifecycle = lifecycle;
    this.refusals = new LogBudget(clock, { perSubject: 1, inAll: 20 }, (held) => {
      this.logger.warn(summary('refusal', held, (kind) => kind));
    });
    this.changes = new LogBudget(clock, { perSubject: 20, inAll: 200 }, (held) => {
      const describe = (subject: string) => ({ subject, lastState: this.lastStates.get(subject) });
      this.logger.warn(summary('change', held, describe));
    });
    this.errors = new LogBudget(clock, { perSubject: 20, inAll: 200 }, (held) => {
      this.logger.error(summary('error', held));
      this.logLostJobs();
    });
    this.controls = new LogBudget(clock, { perSubject: 100, inAll: 500 }, (held) => {
      this.logger.warn(summary('control', held));
    });
    events.listen({
      next: (event) => {
        this.log(event);
      },
      complete: () => {
        for (const budget of [this.refusals, this.changes, this.errors, this.controls]) {
          budget.endPeriod();
        }
      },
    });
  }

  private log(event: ResilienceEvent): void {
    switch (event.type) {
      case 'refusal':
        if (this.refusals.admits(this.counts.addRefusal(event))) {
          this.logger.warn(refusalEntry(event));
        }
        break;
      case 'circuit':
      case 'store':
        this.logChange(event);
        break;
      case 'job':
        this.counts.addJob(event);
        if (this.errors.admits(`Queue ${event.policy}`)) this.logger.error(errorEntry(event));
        else if (event.state !== 'failed') this.noteLostJob(event);
        break;
      case 'failure':
        this.counts.addFailure(event);
        if (this.errors.admits(event.source)) this.logger.error(errorEntry(event));
        break;
      case 'unrecorded':
        // No budget holds it back: it is the only record of usage that someone may bill for.
        this.logger.error(unrecordedEntry(event));
        break;
      case 'control':
        if (this.controls.admits(event.action)) this.logger.warn(controlEntry(event));
    }
  }

  private logChange(change: Change): void {
    const subject = subjectOf(change);
    const state = stateAfter(change);
    this.lastStates.set(subject, state);
    if (!this.changes.admits(subject)) return;
    const level = state === 'down' ? 'error' : state === 'open' ? 'warn' : 'log';
    this.logger[level](changeEntry(change));
  }

  /** A shutdown happens once and drops no more than the queue holds, so it names every job. */
  private noteLostJob({ policy, jobId }: JobEvent): void {
    const ids = this.lostJobs.get(policy) ?? [];
    this.lostJobs.set(policy, ids);
    if (ids.length < MOST_IDS_OF_A_QUEUE || this.lifecycle.phase !== 'serving') ids.push(jobId);
  }

  private logLostJobs(): void {
    for (const [queue, ids] of this.lostJobs) {
      for (let at = 0; at < ids.length; at += IDS_IN_AN_ENTRY) {
        this.logger.error(lostJobsEntry(queue, ids.slice(at, at + IDS_IN_AN_ENTRY)));
      }
    }
    this.lostJobs.clear();
  }
}
