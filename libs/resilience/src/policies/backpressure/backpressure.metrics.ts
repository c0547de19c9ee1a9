import { by, metricsOf } from '../../core/metric.js';
import type { QueueStats } from './queue.js';

const queue = metricsOf(({ name }: QueueStats) => ({ queue: name }));

export const QUEUE_METRICS = [
  queue.gauge('queue_depth', 'Calls waiting.', (q) => q.depth),
  queue.gauge('queue_max_depth', 'The most calls that may wait.', (q) => q.maxDepth),
  queue.gauge('queue_deferred', 'Calls parked outside the depth.', (q) => q.deferred),
  queue.gauge('queue_delayed', 'Waiting jobs whose time has not come.', (q) => q.delayed),
  queue.gauge('queue_oldest_age_seconds', 'The longest wait so far.', (q) => q.oldestAgeMs / 1000),
  queue.gauge('queue_active_workers', 'Calls running.', (q) => q.running),
  queue.gauge('queue_concurrency', 'The most calls that may run at once.', (q) => q.concurrency),
  queue.gauge('queue_paused', 'Whether the queue is paused.', (q) => Number(q.paused)),
  queue.gauge(
    'queue_stalled_seconds',
    'How long calls have waited with none starting.',
    (q) => q.stalledMs / 1000,
  ),
  queue.gauge('queue_keys', 'Keys that have calls running or waiting.', (q) => q.keys ?? 0),
  queue.counter(
    'queue_store_errors_total',
    'Times that Redis failed to answer for shared slots.',
    (q) => q.storeErrors ?? 0,
  ),
  queue.counter('queue_calls_total', 'How calls to a queue ended.', (q) =>
    by('outcome', {
      completed: q.completed,
      failed: q.failed,
      refused: q.refused,
      dropped: q.dropped,
      expired: q.expired,
      cancelled: q.cancelled,
      timed_out: q.timedOut,
    }),
  ),
];
