import type { CircuitEvent, RefusalEvent, StoreEvent } from '../core/events.js';
import type { HeldBack } from './log-budget.js';
import type { RefusalCount } from './refusal-tally.js';

export type Change = CircuitEvent | StoreEvent;

/** A sentence for people, and fields for a log search. */
export interface LogEntry {
  readonly message: string;
  readonly event: string;
  readonly [field: string]: unknown;
}

export function refusalEntry({ policy, code, shadow }: RefusalEvent): LogEntry {
  const message = `${policy} ${shadow ? 'would have refused' : 'refused'} a call: ${code}`;
  return { message, event: 'refusal', policy, code, shadow, count: 1 };
}

export function refusalSummary({ count, periodMs, largest }: HeldBack<RefusalCount>): LogEntry {
  return {
    message: `${count} more refusals in ${periodMs} ms`,
    event: 'refusal-summary',
    count,
    periodMs,
    policies: largest.map(([kind, count]) => ({ ...kind, count })),
  };
}

export function subjectOf(change: Change): string {
  return change.type === 'circuit' ? `Circuit ${change.policy}` : `Store ${change.store}`;
}

export function stateAfter(change: Change): string {
  return change.type === 'circuit' ? change.to : change.state;
}

export function changeEntry(change: Change): LogEntry {
  const { type, ...fields } = change;
  const cause = change.reason ? `: ${change.reason}` : '';
  const message = `${subjectOf(change)} is ${stateAfter(change)}${cause}`;
  const given = Object.entries<unknown>(fields).filter(([, value]) => value !== undefined);
  return { message, event: type, ...Object.fromEntries(given) };
}

export function changeSummary(
  { count, periodMs, largest }: HeldBack<string>,
  lastStates: ReadonlyMap<string, string>,
): LogEntry {
  return {
    message: `${count} more changes of state in ${periodMs} ms`,
    event: 'change-summary',
    count,
    periodMs,
    subjects: largest.map(([subject, count]) => ({
      subject,
      count,
      lastState: lastStates.get(subject),
    })),
  };
}
