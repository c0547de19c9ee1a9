import type { QueueStats } from '../policies/backpressure/queue.js';
import type { CircuitStats } from '../policies/circuit-breaker/circuit-counters.js';
import type { Snapshot } from './snapshot.js';

const STALLED_EVENT_LOOP_MS = 1000;

export interface Problem {
  /** `down` takes the instance out of service. */
  readonly severity: 'degraded' | 'down';
  readonly text: string;
}

const degraded = (text: string): Problem => ({ severity: 'degraded', text });
const down = (text: string): Problem => ({ severity: 'down', text });

/** What is wrong with an instance, worst first. */
export function problemsOf(snapshot: Snapshot): Problem[] {
  const { phase, circuits, stores, queues, overload, eventLoop } = snapshot;
  const problems = [
    ...(phase === 'serving' ? [] : [down('The instance is shutting down')]),
    ...circuits.filter(({ state }) => state !== 'closed').map(circuitProblem),
    ...stores
      .filter(({ state }) => state === 'down')
      .map(({ store }) => degraded(`Store ${store} is down`)),
    ...queues.filter(isFull).map(({ name }) => degraded(`Queue ${name} is full`)),
  ];
  if (overload?.shedding) problems.push(degraded('The instance is overloaded and sheds requests'));
  if (eventLoop.delayMs >= STALLED_EVENT_LOOP_MS) {
    problems.push(degraded(`The event loop stalled for ${Math.round(eventLoop.delayMs)} ms`));
  }
  return problems.sort((a, b) => Number(b.severity === 'down') - Number(a.severity === 'down'));
}

export function isFull({ depth, maxDepth, running, concurrency }: QueueStats): boolean {
  return maxDepth > 0 ? depth >= maxDepth : running >= concurrency;
}

/** Half-open never fails readiness: an instance with no traffic could make no trial call. */
function circuitProblem({ name, state, critical }: CircuitStats): Problem {
  const text = `Circuit ${name} is ${state}`;
  return critical && state === 'open' ? down(text) : degraded(text);
}
