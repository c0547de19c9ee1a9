import type { QueueStats } from '../policies/backpressure/queue.js';
import type { CircuitStats } from '../policies/circuit-breaker/circuit-counters.js';
import type { ReplicaStats } from '../upstreams/replica.js';
import type { Snapshot } from './snapshot.js';
import { addActivities, type Activity, type Counts } from './trend.js';

export interface PolicyStatus extends Activity {
  readonly name: string;
}

const CIRCUIT_FIGURES = [
  ...(['state', 'critical', 'circuits', 'reason'] as const),
  ...(['lastError', 'probeInMs', 'forced', 'paused'] as const),
];
const QUEUE_FIGURES = [
  ...(['depth', 'maxDepth', 'deferred', 'running', 'concurrency', 'oldestAgeMs'] as const),
  ...([
    'delayed',
    'keys',
    'durable',
    'shared',
    'paused',
    'stale',
    'stalledMs',
    'meanRunMs',
    'isHeldUp',
  ] as const),
];

export type CircuitStatus = PolicyStatus & Pick<CircuitStats, (typeof CIRCUIT_FIGURES)[number]>;
export type QueueStatus = PolicyStatus & Pick<QueueStats, (typeof QUEUE_FIGURES)[number]>;

export type UrlStatus = Activity & Pick<ReplicaStats, 'url' | 'state' | 'running' | 'latencyMs'>;

export interface UpstreamStatus extends PolicyStatus {
  /** The name of its circuit, if it has one. */
  readonly circuit: string | undefined;
  readonly urls: readonly UrlStatus[];
}

/** One instance, with what it has done lately. Health and the dashboard are made from it. */
export interface Status extends Pick<
  Snapshot,
  'phase' | 'stores' | 'overload' | 'eventLoop' | 'memory'
> {
  readonly rateLimits: readonly PolicyStatus[];
  /** What else refuses: bans, the overload gate, shutdown, and any other kind of policy. */
  readonly gates: readonly PolicyStatus[];
  readonly circuits: readonly CircuitStatus[];
  readonly retries: readonly PolicyStatus[];
  readonly queues: readonly QueueStatus[];
  readonly upstreams: readonly UpstreamStatus[];
  /** The sources of failures that no caller saw. */
  readonly background: readonly PolicyStatus[];
}

export type Section =
  'rateLimits' | 'gates' | 'circuits' | 'retries' | 'queues' | 'upstreams' | 'background';

/** Such as `circuits/payments`. */
export const subjectOf = (section: Section, name: string): string => `${section}/${name}`;

export function statusOf(
  snapshot: Snapshot,
  activityOf: (subject: string, totals: Counts, lastCalls?: readonly boolean[]) => Activity,
): Status {
  const { phase, stores, overload, eventLoop, memory } = snapshot;
  const track = (
    section: Section,
    name: string,
    totals: Counts,
    lastCalls?: readonly boolean[],
  ): PolicyStatus => ({
    name,
    ...activityOf(subjectOf(section, name), totals, lastCalls),
  });
  const { rateLimits, circuits, retries, queues } = snapshot;
  const listed = new Set([rateLimits, circuits, retries, queues].flat().map(({ name }) => name));
  const gates = new Map<string, number>();
  for (const { policy, count } of snapshot.refusals) {
    if (!listed.has(policy)) gates.set(policy, (gates.get(policy) ?? 0) + count);
  }
  return {
    ...{ phase, stores, overload, eventLoop, memory },
    rateLimits: rateLimits.map(({ name, allowed, refused, shadowRefused }) =>
      track('rateLimits', name, { calls: allowed, refused, shadowRefused }),
    ),
    gates: Array.from(gates, ([name, refused]) => track('gates', name, { refused })),
    circuits: circuits.map((circuit) => ({
      ...pick(circuit, CIRCUIT_FIGURES),
      ...track('circuits', circuit.name, circuitCounts(circuit), circuit.lastCalls),
    })),
    retries: retries.map(({ name, calls, retries, budgetExhausted }) =>
      track('retries', name, { calls, retries, retriesWithheld: budgetExhausted }),
    ),
    queues: queues.map((queue) => ({
      ...pick(queue, QUEUE_FIGURES),
      ...track('queues', queue.name, queueCounts(queue), queue.lastCalls),
    })),
    upstreams: snapshot.upstreams.map(({ name, circuit, urls }) => {
      const each = urls.map((one) => ({
        ...pick(one, ['url', 'state', 'running', 'latencyMs']),
        ...activityOf(subjectOf('upstreams', `${name}/${one.url}`), urlCounts(one)),
      }));
      return { name, circuit, urls: each, ...addActivities(each) };
    }),
    background: snapshot.failures.map(({ source, count }) =>
      track('background', source, { failures: count }),
    ),
  };
}

function circuitCounts(circuit: CircuitStats): Counts {
  const { successes, failures, ignored, timeouts, shortCircuited, circuits, transitions } = circuit;
  // One key's recovery says nothing of the others.
  const isKeyed = circuits.closed + circuits.open + circuits['half-open'] > 1;
  return {
    calls: successes + failures + ignored,
    failures,
    timeouts,
    refused: shortCircuited,
    spentMs: circuit.latency.sumMs,
    recoveries: isKeyed ? 0 : transitions.closed,
  };
}

function queueCounts(queue: QueueStats): Counts {
  const { completed, failed, timedOut, refused, dropped, expired } = queue;
  return {
    calls: completed + failed + timedOut,
    failures: failed + timedOut,
    timeouts: timedOut,
    refused: refused + dropped + expired,
  };
}

/** `refused` is what the URL itself refused. */
function urlCounts({ successes, failures, refusals }: ReplicaStats): Counts {
  return { calls: successes + failures + refusals, failures, refused: refusals };
}

function pick<From, Key extends keyof From>(from: From, keys: Key[]): Pick<From, Key> {
  return Object.fromEntries(keys.map((key) => [key, from[key]])) as Pick<From, Key>;
}
