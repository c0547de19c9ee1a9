import type {
  CircuitEvent,
  ControlEvent,
  FailureEvent,
  JobEvent,
  RefusalEvent,
  StoreEvent,
  UnrecordedEvent,
} from '../core/events.js';
import { errorText } from '../core/error-text.js';
import { describeOptions, duration } from './format.js';
import type { HeldBack } from './log-budget.js';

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

const CONTROL_PHRASES: Record<Exclude<ControlEvent['action'], 'lapse'>, string> = {
  override: 'Overrode',
  revert: 'Reverted the override of',
  ban: 'Banned',
  unban: 'Lifted the ban on',
  'force-open': 'Opened the circuit',
  reset: 'Reset the circuit',
  pause: 'Paused the queue',
  resume: 'Resumed the queue',
  'retry-job': 'Retried the job',
};

const POLICY_NOUNS: Partial<Record<string, string>> = {
  rateLimits: 'rate limit',
  circuits: 'circuit',
  retries: 'retry',
  queues: 'queue',
};

/** Such as `rate limit login (limit 5) and queue mail (concurrency 2)`. */
export function describeOverride(changes: NonNullable<ControlEvent['changes']>): string {
  const policies = Object.entries(changes).flatMap(([kind, byName]) =>
    Object.entries(byName).map(
      ([name, options]) => `${POLICY_NOUNS[kind] ?? kind} ${name} (${describeOptions(options)})`,
    ),
  );
  return policies.join(' and ');
}

/** What was done, to what, and for how long. */
export function describeControl(event: Omit<ControlEvent, 'type'>): string {
  const { action, target, changes, durationMs } = event;
  const what = changes ? describeOverride(changes) : target;
  const deed =
    action === 'lapse'
      ? `The ${changes ? 'override of' : 'ban on'} ${what} lapsed`
      : `${CONTROL_PHRASES[action]} ${what}`;
  if (durationMs === undefined) return deed;
  return `${deed} ${action === 'override' || action === 'ban' ? 'for' : 'after'} ${duration(durationMs)}`;
}

export function controlEntry(event: ControlEvent): LogEntry {
  const { by, reason } = event;
  const message = describeControl(event) + (by ? `, by ${by}` : '');
  return entryOf(reason ? `${message}: ${reason}` : message, event);
}

export function errorEntry(event: JobEvent | FailureEvent): LogEntry {
  const { message, ...details } = errorText(event.error);
  const what =
    event.type === 'job'
      ? `Job ${event.jobId} of queue ${event.policy} ${event.state === 'dropped' ? 'was dropped' : event.state}`
      : `${event.source} failed`;
  return entryOf(`${what}: ${message}`, { ...event, error: undefined, ...details });
}

export function lostJobsEntry(policy: string, jobIds: readonly string[]): LogEntry {
  const message = `${jobIds.length} more jobs of queue ${policy} never ran`;
  return { message, event: 'jobs-lost', policy, jobIds };
}

export function unrecordedEntry(event: UnrecordedEvent): LogEntry {
  const amounts = event.usage.map(
    ({ client, permits, isCertain }) => `${isCertain ? '' : 'perhaps '}${permits} for ${client}`,
  );
  const what = `Usage of ${event.policy} was not recorded, since ${event.reason}`;
  return entryOf(`${what}: ${amounts.join(', ')}`, event);
}

const HELD_BACK = {
  refusal: 'refusals',
  change: 'changes of state',
  error: 'errors',
  control: 'control changes',
};

/** `describe` gives the fields of one subject. */
export function summary<Subject>(
  kind: keyof typeof HELD_BACK,
  { count, periodMs, largest }: HeldBack<Subject>,
  describe = (subject: Subject): object => ({ subject }),
): LogEntry {
  const subjects = largest.map(([subject, count]) => ({ ...describe(subject), count }));
  return {
    message: `${count} more ${HELD_BACK[kind]} in ${periodMs} ms`,
    event: `${kind}-summary`,
    count,
    periodMs,
    [kind === 'refusal' ? 'policies' : 'subjects']: subjects,
  };
}

function entryOf(message: string, event: object): LogEntry {
  const { type, ...fields } = event as { type: string };
  const given = Object.entries<unknown>(fields).filter(([, value]) => value !== undefined);
  // A search of the log would not find a space that does not break.
  const line = message.replace(/[\p{Cc}\u00a0]+/gu, ' ');
  return { message: line, event: type, ...Object.fromEntries(given) };
}
