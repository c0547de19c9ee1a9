import type { Origin } from '../../core/calls/call.js';
import type { Environment } from '../../core/environment.js';
import type { Unattended } from '../../core/policy.js';

const EVENT_HANDLER = 2;

interface Candidate {
  readonly owner: object;
  readonly key: string;
  readonly method: object;
}

/** Tells the methods that are called by something which cannot be told of a refusal. */
export function unattendedOf(
  candidate: Candidate,
  { events }: Environment,
): Unattended | undefined {
  const origin = originOf(candidate);
  if (!origin) return undefined;
  return {
    origin,
    handBack: (refusal) => {
      events.failed(`${(candidate.owner as { name: string }).name}.${candidate.key}`, refusal);
      throw refusal;
    },
  };
}

function originOf({ owner, key, method }: Candidate): Origin | undefined {
  if (Reflect.getMetadata('microservices:handler_type', method) === EVENT_HANDLER) return 'event';
  if (Reflect.hasMetadata('EVENT_LISTENER_METADATA', method)) return 'event';
  if (key === 'process' && Reflect.hasMetadata('bullmq:processor_metadata', owner)) return 'event';
  return Reflect.hasMetadata('SCHEDULER_TYPE', method) ? 'schedule' : undefined;
}
