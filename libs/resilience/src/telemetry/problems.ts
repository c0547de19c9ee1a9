import type { StoreStatus } from '../redis/redis-connection.js';
import {
  subjectOf,
  type CircuitStatus,
  type PolicyStatus,
  type QueueStatus,
  type Section,
  type Status,
} from './status.js';
import { failingShare } from './trend.js';

/**
 * From the mildest. `refusing` is a policy at work, which health does not count; `down` alone takes
 * the instance out of service.
 */
export const SEVERITIES = ['refusing', 'degraded', 'failing', 'down'] as const;
export type Severity = (typeof SEVERITIES)[number];

export interface Problem {
  /** A policy, as `subjectOf` names it, or `instance`. */
  readonly subject: string;
  readonly severity: Severity;
  /** It holds no figure and no error's words, so it stays the same while the problem lasts. */
  readonly text: string;
}

type Finding = readonly [Severity, string] | false;

const STALLED_EVENT_LOOP_MS = 1000;
const FULL_HEAP_SHARE = 0.9;
const STUCK_MS = 5000;
/** A queue's failures include its callers' own mistakes, which a breaker ignores. */
const WORRYING_SHARE = { Circuit: 0.05, Queue: 0.25 };

/** What is wrong with an instance, worst first. Health and the dashboard both go by it. */
export function problemsOf(status: Status): Problem[] {
  const about = (subject: string, findings: Finding[]): Problem[] =>
    findings.filter((found) => !!found).map(([severity, text]) => ({ subject, severity, text }));
  const each = <Key extends Section>(key: Key, find: (one: Status[Key][number]) => Finding[]) =>
    status[key].flatMap((policy) => about(subjectOf(key, policy.name), find(policy)));
  return [
    ...about('instance', instanceFindings(status)),
    ...each('circuits', circuitFindings),
    ...each('queues', queueFindings),
    ...each('retries', ({ name, rates }) => [
      !!rates.retriesWithheld && ['degraded', `Retry ${name} has spent its budget`],
    ]),
    ...each('rateLimits', (policy) => [refusing('Rate limit', policy)]),
    ...each('gates', (gate) => [refusing('Gate', gate)]),
  ].sort(worstFirst);
}

export function worstFirst(a: Pick<Problem, 'severity'>, b: Pick<Problem, 'severity'>): number {
  return SEVERITIES.indexOf(b.severity) - SEVERITIES.indexOf(a.severity);
}

function instanceFindings(status: Status): Finding[] {
  const { phase, stores, overload, eventLoop, memory, background } = status;
  return [
    phase !== 'serving' && ['down', 'The instance is shutting down'],
    ...stores.map(storeFinding),
    !!overload?.shedding && ['failing', 'The instance is overloaded and sheds requests'],
    eventLoop.delayMs >= STALLED_EVENT_LOOP_MS && [
      'degraded',
      'The event loop stalled for a second or more',
    ],
    memory.heapUsed > FULL_HEAP_SHARE * memory.heapLimit && ['degraded', 'The heap is nearly full'],
    ...background.map(
      ({ name, rates }): Finding =>
        !!rates.failures && ['degraded', `${name} failed in the background`],
    ),
  ];
}

function storeFinding({ store, state, reason }: StoreStatus): Finding {
  if (state === 'down') return ['failing', `Store ${store} is down`];
  return !!reason && ['degraded', `Store ${store} refuses some commands`];
}

/** Half-open never fails readiness: an instance with no traffic could make no probe. */
function circuitFindings(circuit: CircuitStatus): Finding[] {
  const { name, state, critical } = circuit;
  if (state === 'closed') return [failing('Circuit', circuit)];
  const severity = state === 'half-open' ? 'degraded' : critical ? 'down' : 'failing';
  return [[severity, `Circuit ${name} is ${state}`]];
}

function queueFindings(queue: QueueStatus): Finding[] {
  const { name, depth, maxDepth, running, concurrency, paused, stalledMs, meanRunMs } = queue;
  // A keyed queue's limits hold for each key, and its figures are sums.
  const isKeyed = queue.keys !== undefined;
  const isFull = !isKeyed && (maxDepth > 0 ? depth >= maxDepth : running >= concurrency);
  const isStuck = !paused && depth > 0 && stalledMs > STUCK_MS + 3 * meanRunMs;
  return [
    paused && ['degraded', `Queue ${name} is paused`],
    isStuck && ['failing', `Queue ${name} is stuck`],
    isFull && ['failing', `Queue ${name} is full`],
    !isKeyed && !isFull && depth > maxDepth / 2 && ['degraded', `Queue ${name} is over half full`],
    failing('Queue', queue),
    !isFull && refusing('Queue', queue),
  ];
}

function failing(noun: 'Circuit' | 'Queue', { name, latest }: PolicyStatus): Finding {
  const share = failingShare(latest);
  if (share > 0.5 && (latest.failures ?? 0) > 2) {
    return ['failing', `Most calls of ${noun.toLowerCase()} ${name} fail`];
  }
  return (
    share >= WORRYING_SHARE[noun] && [
      'degraded',
      `Some calls of ${noun.toLowerCase()} ${name} fail`,
    ]
  );
}

function refusing(noun: string, { name, rates }: PolicyStatus): Finding {
  return !!rates.refused && ['refusing', `${noun} ${name} is refusing calls`];
}
