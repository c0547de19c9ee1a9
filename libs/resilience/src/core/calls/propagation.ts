// What one service tells the next of a request, and what it hears back. The header is a list of
// `name=value` items, and whatever cannot be read is ignored.
import { headerOfAnswer } from '../failures/retry-after.js';
import { readWholeNumber, readWord } from '../option-schemas.js';
import { PRIORITIES, type PriorityLevel } from '../priority.js';
import type { Call } from './call.js';
import { currentContext } from './context.js';

export const CONTEXT_HEADER = 'breakwater-context';

/** In an answer: retries were spent further down, or the request was refused before it ran. */
export type AnswerMark = 'spent' | 'unrun';

export interface CallerContext {
  readonly leftMs: number | undefined;
  /** Set under a write that has begun, which the end of its time must not cut. */
  readonly isAdvisory: boolean;
  readonly priority: PriorityLevel | undefined;
  readonly answered: number;
  readonly isAdmitted?: boolean;
}

const LONGEST_HEADER = 256;
/** The next service is told of a little less time, so that its answer can still get back. */
const RETURN_TRIP_MS = 10;

export function writeContext({ timeLeftMs, deadline, priority, progress }: Call): string {
  const items = [`answered=${progress?.answered ?? 0}`];
  if (priority) items.push(`priority=${priority}`);
  if (timeLeftMs < Infinity) {
    items.push(`left=${Math.floor(timeLeftMs - Math.min(RETURN_TRIP_MS, timeLeftMs / 10))}`);
  } else if (deadline && deadline.remainingMs < Infinity) {
    items.push(`left=${Math.floor(deadline.remainingMs)}`, 'advisory');
  }
  if (progress?.isAdmitted) items.push('admitted');
  return items.join(', ');
}

export function readContext(header: unknown): CallerContext | undefined {
  if (typeof header !== 'string' || header.length > LONGEST_HEADER) return undefined;
  const items = new Map(
    header.split(',').map((item) => {
      const [name = '', value] = item.split('=');
      return [name.trim().toLowerCase(), value];
    }),
  );
  const priority = readWord(items.get('priority'), PRIORITIES);
  return {
    leftMs: readWholeNumber(items.get('left'), 0),
    isAdmitted: items.has('admitted'),
    isAdvisory: items.has('advisory'),
    // Nothing sheds a critical call, so only a service itself can name one.
    priority: priority === 'critical' ? 'high' : priority,
    answered: readWholeNumber(items.get('answered'), 0) ?? 0,
  };
}

/** What another of your services has said in a failed response, or in the error that holds it. */
export function answerMarkOf(failure: unknown): AnswerMark | undefined {
  return readWord(headerOfAnswer(failure, CONTEXT_HEADER), ['spent', 'unrun']);
}

/**
 * The header that tells another of your services the time left, the priority, and how many calls
 * this request has had answered. It is empty outside a request or a protected call.
 *
 * @example
 * const record = new RmqRecordBuilder(order).setOptions({ headers: contextHeaders() }).build();
 */
export function contextHeaders(): Record<string, string> {
  const call = currentContext()?.call;
  return call ? { [CONTEXT_HEADER]: writeContext(call) } : {};
}

/**
 * The milliseconds left before the deadline, or `undefined` if there is none.
 *
 * @example
 * await pool.query({ text, query_timeout: remainingTime() });
 */
export function remainingTime(): number | undefined {
  const remainingMs = currentContext()?.call?.deadline?.remainingMs ?? Infinity;
  return remainingMs < Infinity ? Math.ceil(remainingMs) : undefined;
}
