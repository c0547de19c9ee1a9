import type { CircuitStats } from '../policies/circuit-breaker/circuit-counters.js';
import { isFull } from '../telemetry/problems.js';
import type { RefusalCount } from '../telemetry/event-counts.js';
import { amount, megabytes, percent, time } from './format.js';
import type { Interval } from './interval.js';
import type { Row, Tone } from './view.js';

/** A question that an operator asks, answered by a chart and a table. */
export interface Panel {
  readonly title: string;
  readonly chartTitle: string;
  readonly columns: readonly string[];
  readonly whenEmpty: string;
  plot(interval: Interval): Iterable<readonly [name: string, value: number]>;
  /** Among rows of one tone, the larger `weight` comes first. */
  rows(interval: Interval): (Row & { weight?: number })[];
}

const SLOW_EVENT_LOOP_MS = 100;
const CIRCUIT_TONES = { closed: 'ok', 'half-open': 'warn', open: 'bad' } as const;

const warnIf = (isWrong: boolean): Tone => (isWrong ? 'warn' : 'ok');
const reasonOf = ({ code, shadow }: RefusalCount) => (shadow ? `${code}, shadow` : code);
export const labelOf = (kind: RefusalCount): string => `${kind.policy} (${reasonOf(kind)})`;

export const refusalRates = (interval: Interval): Map<string, number> =>
  interval.rates(({ refusals }) => refusals.map((kind) => [labelOf(kind), kind.count]));

const circuitRates = (interval: Interval, totalOf: (circuit: CircuitStats) => number) =>
  interval.rates(({ circuits }) => circuits.map((circuit) => [circuit.name, totalOf(circuit)]));

const refusals: Panel = {
  title: 'Who is being refused',
  chartTitle: 'Refusals a second',
  columns: ['Policy', 'Reason', 'Per second', 'Since boot'],
  whenEmpty: 'Nothing has been refused.',
  plot: refusalRates,
  rows(interval) {
    const rates = refusalRates(interval);
    return interval.now.refusals.map((kind) => {
      const weight = rates.get(labelOf(kind)) ?? 0;
      const cells = [kind.policy, reasonOf(kind), amount(weight), amount(kind.count)];
      return { tone: warnIf(weight > 0 && !kind.shadow), weight, cells };
    });
  },
};

const circuits: Panel = {
  title: 'Which dependency is down',
  chartTitle: 'Failed and short-circuited calls a second',
  columns: ['Circuit', 'State', 'Calls/s', 'Failing', 'Mean time'],
  whenEmpty: 'There are no circuits.',
  plot: (interval) => circuitRates(interval, (c) => c.failures + c.shortCircuited),
  rows(interval) {
    const made = circuitRates(interval, (c) => c.successes + c.failures + c.ignored);
    const failed = circuitRates(interval, (c) => c.failures);
    const spentMs = circuitRates(interval, (c) => c.latency.sumMs);
    return interval.now.circuits.map((circuit) => {
      const { name, state } = circuit;
      const [calls = 0, weight = 0, ms = 0] = [made, failed, spentMs].map((of) => of.get(name));
      const perCall = calls > 0 ? [percent(weight / calls), time(ms / calls)] : ['–', '–'];
      const cells = [name, stateOf(circuit), amount(calls), ...perCall];
      return {
        tone: state === 'closed' ? warnIf(weight > 0) : CIRCUIT_TONES[state],
        weight,
        cells,
      };
    });
  },
};

function stateOf({ state, circuits, critical }: CircuitStats): string {
  const keys = circuits.closed + circuits.open + circuits['half-open'];
  const share = keys > 1 ? ` (${circuits[state]} of ${keys} keys)` : '';
  return `${state}${share}${critical ? ', critical' : ''}`;
}

const queues: Panel = {
  title: 'Which queue is backing up',
  chartTitle: 'Calls waiting',
  columns: ['Queue', 'Waiting', 'Oldest', 'Running', 'Done/s', 'Shed/s'],
  whenEmpty: 'There are no queues.',
  plot: ({ now }) => now.queues.map(({ name, depth, deferred }) => [name, depth + deferred]),
  rows(interval) {
    const done = interval.rates(({ queues }) => queues.map((q) => [q.name, q.completed]));
    const shed = interval.rates(({ queues }) =>
      queues.map((q) => [q.name, q.refused + q.dropped + q.expired]),
    );
    return interval.now.queues.map((queue) => {
      const { name, depth, maxDepth, deferred, running, concurrency, oldestAgeMs } = queue;
      const waiting = `${depth} of ${maxDepth}${deferred > 0 ? `, ${deferred} deferred` : ''}`;
      const working = `${running} of ${concurrency}`;
      // A queue that sheds its stale waiters stays short, however far behind it is.
      const isBehind = depth > maxDepth / 2 || Boolean(shed.get(name));
      const rates = [amount(done.get(name)), amount(shed.get(name))];
      return {
        tone: isFull(queue) ? 'bad' : warnIf(isBehind),
        weight: depth,
        cells: [name, waiting, time(oldestAgeMs), working, ...rates],
      };
    });
  },
};

const instance: Panel = {
  title: 'How this instance is coping',
  chartTitle: 'Event-loop delay in ms',
  columns: ['Part', 'State'],
  whenEmpty: '',
  plot: ({ now }) => [['delay', now.eventLoop.delayMs]],
  rows({ now: { eventLoop, memory, stores, overload } }) {
    const row = (tone: Tone, ...cells: string[]) => ({ tone, cells });
    const loop = `${time(eventLoop.delayMs)} late, ${percent(eventLoop.utilization)} busy`;
    const heap = `${megabytes(memory.heapUsed)} of ${megabytes(memory.heapLimit)}`;
    const shedding = `shedding ${percent(overload?.shedShare ?? 0)}`;
    return [
      row(warnIf(eventLoop.delayMs >= SLOW_EVENT_LOOP_MS), 'Event loop', loop),
      row(warnIf(memory.heapUsed > 0.8 * memory.heapLimit), 'Heap', heap),
      ...stores.map(({ store, state }) => row(state === 'up' ? 'ok' : 'bad', store, state)),
      ...(overload ? [row(overload.shedding ? 'bad' : 'ok', 'Overload gate', shedding)] : []),
    ];
  },
};

export const PANELS: readonly Panel[] = [refusals, circuits, queues, instance];
