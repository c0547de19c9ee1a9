import { types } from 'node:util';
import type { Call } from '../../core/calls/call.js';
import type { Clock } from '../../core/clock.js';
import { ResilienceConfigError } from '../../core/config-error.js';
import { digest } from '../../core/digest.js';
import { keyText } from '../../core/key-text.js';
import { isThenable, valueOf, type MaybePromise } from '../../core/maybe-promise.js';
import { readDuration, readWholeNumber, readWord, show } from '../../core/option-schemas.js';
import type { ProtectedMethod } from '../../core/policy.js';
import { PRIORITIES, type PriorityLevel } from '../../core/priority.js';
import type { QueueSettings } from './backpressure.settings.js';
import { LAST_STEP, type Placement } from './queue.js';

const LONGEST_PLAIN_KEY = 64;

/** What function options get. A route that is reached from `enqueue` or from code has no request. */
export function optionArguments(
  call: Call,
  method: ProtectedMethod,
): readonly unknown[] | undefined {
  return call.request?.args() ?? (method.isRoute ? undefined : call.args);
}

/** Gives the function that works out where a call stands, which throws what the user's throw. */
export function placeBy(
  priority: QueueSettings['priority'],
  policy: { readonly settings: QueueSettings },
  method: ProtectedMethod,
): (call: Call) => MaybePromise<Placement> {
  const { fairBy, key } = policy.settings;
  return (call) => {
    const usual = typeof priority === 'string' ? priority : (call.priority ?? 'normal');
    // Tenants take turns, whatever their requests have behind them.
    const step = fairBy ? undefined : stepOf(call);
    const fixed = { priority: usual, step, tenant: '' };
    if (typeof priority !== 'function' && !fairBy && !key) return fixed;
    const args = optionArguments(call, method);
    const { concurrencyOf } = policy.settings;
    if (!args && concurrencyOf) {
      throw new ResilienceConfigError(
        method.name,
        'concurrency needs a request, and there is none',
      );
    }
    if (!args) return fixed;
    const level =
      typeof priority === 'function' ? toPriority(priority(...args) ?? usual, method) : usual;
    const tenant = fairBy ? shortened(keyText(fairBy(...args), method.name, 'fairBy')) : '';
    if (!key) return { priority: level, step, tenant };
    const placed = ([text, limit]: unknown[]): Placement => ({
      priority: level,
      step,
      tenant,
      key: shortened(keyText(text, method.name)),
      concurrency: concurrencyOf && toConcurrency(limit, method),
    });
    const answers = [valueOf(key, args), concurrencyOf && valueOf(concurrencyOf, args)];
    return answers.some(isThenable) ? Promise.all(answers).then(placed) : placed(answers);
  };
}

/** How long an accepted job waits before it may start. */
export function delayOf(
  call: Call,
  method: ProtectedMethod,
  { delay }: QueueSettings,
  clock: Clock,
): number {
  if (typeof delay !== 'function') return delay ?? 0;
  const args = optionArguments(call, method);
  const value = (args && delay(...args)) ?? 0;
  const delayMs = readDuration(types.isDate(value) ? Math.max(+value - clock.date(), 0) : value, 0);
  if (delayMs !== undefined) return delayMs;
  const cause = `delay must return a duration or a Date, but returned ${show(value)}`;
  throw new ResilienceConfigError(method.name, cause);
}

/** How far a call's request has got, if that has a deadline and nothing limits it where it entered. */
function stepOf({ deadline, progress }: Call): number | undefined {
  return deadline && !progress?.isAdmitted
    ? Math.min(progress?.answered ?? 0, LAST_STEP)
    : undefined;
}

function toConcurrency(value: unknown, method: ProtectedMethod): number {
  const limit = readWholeNumber(value, 0);
  if (limit !== undefined) return limit;
  const cause = `concurrency must return a whole number of at least 0, but returned ${show(value)}`;
  throw new ResilienceConfigError(method.name, cause);
}

function shortened(key = ''): string {
  return key.length > LONGEST_PLAIN_KEY ? digest(key) : key;
}

function toPriority(value: unknown, method: ProtectedMethod): PriorityLevel {
  const level = PRIORITIES.find((name) => name === value) ?? readWord(value, PRIORITIES);
  if (level) return level;
  throw new ResilienceConfigError(
    method.name,
    `priority must return one of ${PRIORITIES.map(show).join(', ')}, but returned ${show(value)}`,
  );
}
