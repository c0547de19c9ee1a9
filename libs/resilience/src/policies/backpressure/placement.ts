import type { Call } from '../../core/calls/call.js';
import { ResilienceConfigError } from '../../core/config-error.js';
import { digest } from '../../core/digest.js';
import { readWord, show } from '../../core/option-schemas.js';
import type { ProtectedMethod } from '../../core/policy.js';
import { PRIORITIES, type PriorityLevel } from '../../core/priority.js';
import type { QueueSettings } from './backpressure.settings.js';
import type { Placement } from './queue.js';

const LONGEST_PLAIN_TENANT = 64;

/** Works out where a call stands. Throws what the user's functions throw. */
export type Place = (call: Call) => Placement;

export function placeBy(
  priority: QueueSettings['priority'],
  fairBy: QueueSettings['fairBy'],
  method: ProtectedMethod,
): Place {
  const fixed = { priority: typeof priority === 'string' ? priority : 'normal', tenant: '' };
  if (typeof priority === 'string' && !fairBy) return () => fixed;
  return (call) => {
    // A route's functions read a request, which a call from `enqueue` or from code does not have.
    const args = method.isRoute ? call.request?.args() : call.args;
    if (!args) return fixed;
    return {
      priority: typeof priority === 'string' ? priority : toPriority(priority(...args), method),
      tenant: fairBy ? toTenant(fairBy(...args), method) : '',
    };
  };
}

function toPriority(value: unknown, method: ProtectedMethod): PriorityLevel {
  const level =
    PRIORITIES.find((name) => name === value) ?? readWord(value ?? 'normal', PRIORITIES);
  if (level) return level;
  throw new ResilienceConfigError(
    method.name,
    `priority must return one of ${PRIORITIES.map(show).join(', ')}, but returned ${show(value)}`,
  );
}

function toTenant(value: unknown, method: ProtectedMethod): string {
  const key = value ?? '';
  if (typeof key === 'number' || typeof key === 'bigint') return String(key);
  if (typeof key === 'string') return key.length > LONGEST_PLAIN_TENANT ? digest(key) : key;
  throw new ResilienceConfigError(
    method.name,
    `fairBy must return a string or a number, but returned ${show(value)}`,
  );
}
