import type {
  CircuitEvent,
  ControlEvent,
  FailureEvent,
  JobEvent,
  RefusalEvent,
  StoreEvent,
} from '../core/events.js';
import { errorText } from './error-text.js';
import type { HeldBack } from './log-budget.js';
import type { RefusalCount } from './event-counts.js';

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
  const cause = change.reason ? `: ${change.reason}` : '';
  return entryOf(`${subjectOf(change)} is ${stateAfter(change)}${cause}`, change);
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

const CONTROL_PHRASES: Record<ControlEvent['action'], string> = {
  override: 'Overrode',
  revert: 'Reverted the override',
  ban: 'Banned',
  unban: 'Lifted the ban on',
  'force-open': 'Opened the circuit',
  reset: 'Reset the circuit',
  pause: 'Paused the queue',
  resume: 'Resumed the queue',
  'retry-job': 'Retried the job',
  lapse: 'Lapsed:',
};

export function controlEntry(event: ControlEvent): LogEntry {
  const { action, target, by, reason } = event;
  const message = `${CONTROL_PHRASES[action]} ${target}${by ? `, by ${by}` : ''}`;
  return entryOf(reason ? `${message}: ${reason}` : message, event);
}

export function errorEntry(event: JobEvent | FailureEvent): LogEntry {
  const { message, ...details } = errorText(event.error);
  const what =
    event.type === 'job'
      ? `Job ${event.jobId} of queue ${event.policy} ${event.state === 'dropped' ? 'was dropped' : event.state}`
      : `${event.source} failed in the background`;
  return entryOf(`${what}: ${message}`, { ...event, error: undefined, ...details });
}

export function lostJobsEntry(policy: string, jobIds: readonly string[]): LogEntry {
  const message = `${jobIds.length} more jobs of queue ${policy} never ran`;
  return { message, event: 'jobs-lost', policy, jobIds };
}

export function summary(kind: 'error' | 'control', held: HeldBack<string>): LogEntry {
  const { count, periodMs, largest } = held;
  return {
    message: `${count} more ${kind === 'error' ? 'errors' : 'control changes'} in ${periodMs} ms`,
    event: `${kind}-summary`,
    count,
    periodMs,
    subjects: largest.map(([subject, count]) => ({ subject, count })),
  };
}

function entryOf(message: string, event: object): LogEntry {
  const { type, ...fields } = event as { type: string };
  const given = Object.entries<unknown>(fields).filter(([, value]) => value !== undefined);
  return { message: message.replace(/\p{Cc}+/gu, ' '), event: type, ...Object.fromEntries(given) };
}
