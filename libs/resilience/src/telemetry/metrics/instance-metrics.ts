import { metricsOf } from '../../core/metric.js';

const store = metricsOf(
  ({ stores }) => stores,
  ({ store }) => ({ store }),
);
const { gauge } = metricsOf(
  (snapshot) => [snapshot],
  () => ({}),
);

export const INSTANCE_METRICS = [
  store.gauge('store_up', '1 while Redis answers, else 0.', (s) => Number(s.state === 'up')),
  store.counter('store_errors_total', 'Redis commands that failed or were late.', (s) => s.errors),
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
