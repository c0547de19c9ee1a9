import { by, metricsOf, type Metric } from '../core/metric.js';
import type { PolicyKind } from '../core/policy.js';
import type { StoreStatus } from '../redis/redis-connection.js';
import type { RefusalCount } from './event-counts.js';
import type { Snapshot } from './snapshot.js';

const refusal = metricsOf(({ policy, code }: RefusalCount) => ({ policy, code }));
const job = metricsOf(({ queue }: Snapshot['jobs'][number]) => ({ queue }));
const failure = metricsOf(({ source }: Snapshot['failures'][number]) => ({ source }));
const route = metricsOf(({ route }: Snapshot['admissions'][number]) => ({ route }));
const store = metricsOf(({ store }: StoreStatus) => ({ store }));
const { gauge } = metricsOf<Snapshot>(() => ({}));

const REFUSAL_METRICS = [
  refusal.counter('refusals_total', 'Calls refused, dropped or timed out.', (r) => r.count),
];

const JOB_METRICS = [
  job.counter('job_failures_total', 'Accepted or durable jobs that did not complete.', (j) =>
    by('state', j.counts),
  ),
];

const FAILURE_METRICS = [
  failure.counter('background_failures_total', 'Failures that no caller saw.', (f) => f.count),
];

const ADMISSION_METRICS = [
  route.gauge(
    'admission_limit',
    'Requests that a route lets run at once, or 0 for all.',
    (r) => r.limit,
  ),
  route.gauge('admission_running', 'Requests that a route has under way.', (r) => r.running),
  route.gauge('admission_waiting', 'Requests that wait to be admitted.', (r) => r.waiting),
];

const STORE_METRICS = [
  store.gauge('store_up', '1 while Redis answers, else 0.', (s) => Number(s.state === 'up')),
  store.counter('store_errors_total', 'Redis commands that failed or were late.', (s) => s.errors),
];

const INSTANCE_METRICS = [
  gauge(
    'overload_shed_ratio',
    'The share of recent requests that the overload gate shed.',
    ({ overload }) => overload?.shedShare ?? 0,
  ),
  gauge(
    'event_loop_delay_seconds',
    'The longest event-loop delay of the last second or two.',
    ({ eventLoop }) => eventLoop.delayMs / 1000,
  ),
  gauge(
    'event_loop_utilization_ratio',
    'The share of the last second or two that the event loop was busy.',
    ({ eventLoop }) => eventLoop.utilization,
  ),
  gauge('process_heap_used_bytes', 'JavaScript heap in use.', ({ memory }) => memory.heapUsed),
  gauge('process_heap_limit_bytes', 'The largest possible heap.', ({ memory }) => memory.heapLimit),
  gauge('process_resident_memory_bytes', 'Resident memory.', ({ memory }) => memory.rss),
];

/** Every label is a policy's name or a fixed word, never a client's key. */
export function metricsFor(kinds: readonly PolicyKind[]): Metric<Snapshot>[] {
  return [
    ...over(REFUSAL_METRICS, ({ refusals }) => refusals.filter(({ shadow }) => !shadow)),
    ...kinds.flatMap(({ key, metrics }) => over(metrics, ({ policies }) => policies[key] ?? [])),
    ...over(JOB_METRICS, ({ jobs }) => jobs),
    ...over(FAILURE_METRICS, ({ failures }) => failures),
    ...over(ADMISSION_METRICS, ({ admissions }) => admissions),
    ...over(STORE_METRICS, ({ stores }) => stores),
    ...over(INSTANCE_METRICS, (snapshot) => [snapshot]),
  ];
}

function over<Part>(metrics: readonly Metric<Part>[], partOf: (snapshot: Snapshot) => Part) {
  return metrics.map((metric) => ({
    ...metric,
    read: (snapshot: Snapshot) => metric.read(partOf(snapshot)),
  }));
}
