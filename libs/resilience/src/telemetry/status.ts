import type { QueueStats } from '../policies/backpressure/queue.js';
import type { CircuitStats } from '../policies/circuit-breaker/circuit-counters.js';
import type { Snapshot } from './snapshot.js';
import type { Activity, Counts } from './trend.js';

export interface PolicyStatus extends Activity {
  readonly name: string;
}

export type CircuitStatus = PolicyStatus &
  Pick<
    CircuitStats,
    'state' | 'critical' | 'circuits' | 'reason' | 'lastError' | 'probeInMs' | 'forced' | 'paused'
  >;

export type QueueStatus = PolicyStatus &
  Pick<QueueStats, 'depth' | 'maxDepth' | 'deferred' | 'running' | 'concurrency' | 'oldestAgeMs'> &
  Pick<QueueStats, 'keys' | 'durable' | 'shared' | 'paused' | 'stale' | 'stalledMs' | 'meanRunMs'>;

/** One instance, with what it has done lately. Health and the dashboard are made from it. */
export interface Status extends Pick<
  Snapshot,
  'phase' | 'stores' | 'overload' | 'eventLoop' | 'memory'
> {
  readonly rateLimits: readonly PolicyStatus[];
  /** What refuses requests and is no policy: bans, the overload gate and shutdown. */
  readonly gates: readonly PolicyStatus[];
  readonly circuits: readonly CircuitStatus[];
  readonly retries: readonly PolicyStatus[];
  readonly queues: readonly QueueStatus[];
  /** The sources of failures that no caller saw. */
  readonly background: readonly PolicyStatus[];
}

export type Section = 'rateLimits' | 'gates' | 'circuits' | 'retries' | 'queues' | 'background';

/** Such as `circuits/payments`. */
export const subjectOf = (section: Section, name: string): string => `${section}/${name}`;

export function statusOf(
  snapshot: Snapshot,
  activityOf: (subject: string, totals: Counts) => Activity,
): Status {
  const { phase, stores, overload, eventLoop, memory } = snapshot;
  const track = (section: Section, name: string, totals: Counts): PolicyStatus => ({
    name,
    ...activityOf(subjectOf(section, name), totals),
  });
  const policies = new Set(
    Object.values(snapshot.policies).flatMap((all) => all.map(({ name }) => name)),
  );
  return {
    ...{ phase, stores, overload, eventLoop, memory },
    rateLimits: snapshot.rateLimits.map(({ name, allowed, refused, shadowRefused }) =>
      track('rateLimits', name, { calls: allowed, refused, shadowRefused }),
    ),
    gates: snapshot.refusals
      .filter(({ policy }) => !policies.has(policy))
      .map(({ policy, count }) => track('gates', policy, { refused: count })),
    circuits: snapshot.circuits.map((circuit) => ({
      ...pick(
        circuit,
        'state',
        'critical',
        'circuits',
        'reason',
        'lastError',
        'probeInMs',
        'forced',
        'paused',
      ),
      ...track('circuits', circuit.name, circuitCounts(circuit)),
    })),
    retries: snapshot.retries.map(({ name, calls, retries, budgetExhausted }) =>
      track('retries', name, { calls, retries, retriesWithheld: budgetExhausted }),
    ),
    queues: snapshot.queues.map((queue) => ({
      ...pick(queue, 'depth', 'maxDepth', 'deferred', 'running', 'concurrency', 'oldestAgeMs'),
      ...pick(queue, 'keys', 'durable', 'shared', 'paused', 'stale', 'stalledMs', 'meanRunMs'),
      ...track('queues', queue.name, queueCounts(queue)),
    })),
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

function queueCounts({
  completed,
  failed,
  timedOut,
  refused,
  dropped,
  expired,
}: QueueStats): Counts {
  return {
    calls: completed + failed + timedOut,
    failures: failed + timedOut,
    timeouts: timedOut,
    refused: refused + dropped + expired,
  };
}

function pick<From, Key extends keyof From>(from: From, ...keys: Key[]): Pick<From, Key> {
  return Object.fromEntries(keys.map((key) => [key, from[key]])) as Pick<From, Key>;
}
