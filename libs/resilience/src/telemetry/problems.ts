import { HELD_UP } from '../jobs/job-waits.js';
import type { StoreStatus } from '../redis/redis-connection.js';
import {
  subjectOf,
  type CircuitStatus,
  type PolicyStatus,
  type QueueStatus,
  type Section,
  type Status,
  type UpstreamStatus,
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
export const WORRYING_SHARE = { Circuit: 0.05, Upstream: 0.05, Queue: 0.25 };

/**
 * What is wrong with an instance, worst first. Health and the dashboard both go by it. One that is about
 * an upstream and its circuit is listed for both.
 */
export function problemsOf(status: Status): Problem[] {
  const about = (subject: string, findings: Finding[]): Problem[] =>
    findings.filter((found) => !!found).map(([severity, text]) => ({ subject, severity, text }));
  const each = <Key extends Section>(key: Key, find: (one: Status[Key][number]) => Finding[]) =>
    status[key].flatMap((policy) => about(subjectOf(key, policy.name), find(policy)));
  return [
    ...about('instance', instanceFindings(status)),
    ...each('upstreams', (upstream) => upstreamFindings(upstream, status)),
    ...each('circuits', (circuit) => circuitFindings(circuit, status)),
    ...each('queues', queueFindings),
    ...each('retries', ({ name, rates }) => [
      !!rates.retriesWithheld && ['degraded', `Retry ${name} has spent its budget`],
    ]),
    ...each('rateLimits', (policy) => [refusing('Rate limit', policy)]),
    ...each('gates', (gate) => [refusing('Gate', gate)]),
  ].sort(worstFirst);
}

export function distinct(problems: readonly Problem[]): Problem[] {
  return [...new Map(problems.map((problem) => [problem.text, problem])).values()];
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
function circuitFindings(circuit: CircuitStatus, status: Status): Finding[] {
  const { name, state, critical } = circuit;
  const upstreams = status.upstreams.filter((upstream) => upstream.circuit === name);
  // Its state is that of its worst URL, which may be one of many, or no longer listed.
  const outages = upstreams.map((upstream) => outageOf(upstream, status)).filter(Boolean);
  if (outages.length > 0) return outages;
  if (state === 'closed' || upstreams.some((upstream) => upstream.name === name)) {
    return [failing('Circuit', circuit), refusing('Circuit', circuit)];
  }
  const severity = state === 'half-open' ? 'degraded' : critical ? 'down' : 'failing';
  return [[severity, `Circuit ${name} is ${state}`]];
}

function upstreamFindings(upstream: UpstreamStatus, status: Status): Finding[] {
  const { name, circuit, rates } = upstream;
  const outage = outageOf(upstream, status);
  if (outage) return [outage];
  return [
    circuit === undefined && failing('Upstream', upstream),
    !!rates.refused && ['degraded', `Upstream ${name} refuses some calls`],
  ];
}

/** A URL that is half-open or ejected is still called when no other is left. */
function outageOf({ name, circuit, urls }: UpstreamStatus, { circuits }: Status): Finding {
  if (urls.every(({ state }) => state === 'healthy')) return false;
  if (urls.some(({ state }) => state !== 'open')) {
    return ['degraded', `A URL of upstream ${name} is out of service`];
  }
  const isCritical = circuits.some((one) => one.name === circuit && one.critical);
  return [isCritical ? 'down' : 'failing', `Upstream ${name} has no URL in service`];
}

function queueFindings(queue: QueueStatus): Finding[] {
  const { name, depth, maxDepth, running, concurrency, paused, stalledMs, meanRunMs } = queue;
  // A keyed queue's limits hold for each key, and its figures are sums.
  const isKeyed = queue.keys !== undefined;
  const isFull = !isKeyed && (maxDepth > 0 ? depth >= maxDepth : running >= concurrency);
  const isStuck = !paused && depth > 0 && stalledMs > STUCK_MS + 3 * meanRunMs;
  return [
    paused && ['degraded', `Queue ${name} is paused`],
    !!queue.isHeldUp && ['failing', `Queue ${name} ${HELD_UP}`],
    isStuck && ['failing', `Queue ${name} is stuck`],
    isFull && ['failing', `Queue ${name} is full`],
    !isKeyed && !isFull && depth > maxDepth / 2 && ['degraded', `Queue ${name} is over half full`],
    failing('Queue', queue),
    !isFull && refusing('Queue', queue),
  ];
}

function failing(noun: keyof typeof WORRYING_SHARE, { name, latest }: PolicyStatus): Finding {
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
