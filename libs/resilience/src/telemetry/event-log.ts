import { Logger } from '@nestjs/common';
import type { Environment } from '../core/environment.js';
import type { RefusalEvent } from '../core/events.js';
import { LogBudget } from './log-budget.js';
import {
  changeEntry,
  changeSummary,
  refusalEntry,
  refusalSummary,
  stateAfter,
  subjectOf,
  type Change,
} from './log-entries.js';
import { RefusalTally, type RefusalCount } from './refusal-tally.js';

/** Writes an application's events to Nest's logger, at a rate that no flood can raise. */
export class EventLog {
  readonly tally = new RefusalTally();
  private readonly logger = new Logger('Resilience');
  private readonly lastStates = new Map<string, string>();
  private readonly refusals: LogBudget<RefusalCount>;
  private readonly changes: LogBudget<string>;

  constructor({ clock, events }: Environment) {
    this.refusals = new LogBudget(clock, { perSubject: 1, inAll: 20 }, (held) => {
      this.logger.warn(refusalSummary(held));
    });
    this.changes = new LogBudget(clock, { perSubject: 20, inAll: 200 }, (held) => {
      this.logger.warn(changeSummary(held, this.lastStates));
    });
    events.subscribe({
      next: (event) => {
        if (event.type === 'refusal') this.logRefusal(event);
        else if (event.type === 'circuit' || event.type === 'store') this.logChange(event);
        else if (event.type === 'failure' && this.changes.admits(event.source))
          this.logger.error(event.error);
      },
      complete: () => {
        this.refusals.endPeriod();
        this.changes.endPeriod();
      },
    });
  }

  private logRefusal(event: RefusalEvent): void {
    if (this.refusals.admits(this.tally.add(event))) this.logger.warn(refusalEntry(event));
  }

  private logChange(change: Change): void {
    const subject = subjectOf(change);
    const state = stateAfter(change);
    this.lastStates.set(subject, state);
    if (!this.changes.admits(subject)) return;
    const level = state === 'down' ? 'error' : state === 'open' ? 'warn' : 'log';
    this.logger[level](changeEntry(change));
  }
}
