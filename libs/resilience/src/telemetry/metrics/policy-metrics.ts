import { by, metricsOf } from '../../core/metric.js';

const refusal = metricsOf(
  ({ refusals }) => refusals.filter(({ shadow }) => !shadow),
  ({ policy, code }) => ({ policy, code }),
);
const limit = metricsOf(
  ({ rateLimits }) => rateLimits,
  ({ name }) => ({ policy: name }),
);
const circuit = metricsOf(
  ({ circuits }) => circuits,
  ({ name }) => ({ circuit: name }),
);
const retry = metricsOf(
  ({ retries }) => retries,
  ({ name }) => ({ policy: name }),
);
const queue = metricsOf(
  ({ queues }) => queues,
  ({ name }) => ({ queue: name }),
);

export const POLICY_METRICS = [
  refusal.counter('refusals_total', 'Calls refused, dropped or timed out.', (r) => r.count),

  limit.counter('rate_limit_decisions_total', 'Rate-limit decisions.', (l) =>
    by('outcome', { allowed: l.allowed, refused: l.refused, shadow_refused: l.shadowRefused }),
  ),
  limit.counter(
    'rate_limit_store_errors_total',
    'Decisions that Redis could not make.',
    (l) => l.storeErrors,
  ),

  circuit.gauge('circuit_state', 'Circuits in each state: one in all, unless keyed.', (c) =>
    by('state', c.circuits),
  ),
  circuit.counter('circuit_transitions_total', 'Changes into each state.', (c) =>
    by('to', c.transitions),
  ),
  circuit.counter('circuit_calls_total', 'Calls to a circuit. A timeout is a failure.', (c) =>
    by('outcome', {
      success: c.successes,
      failure: c.failures,
      ignored: c.ignored,
      short_circuited: c.shortCircuited,
    }),
  ),
  circuit.counter('circuit_timeouts_total', 'Calls that timed out.', (c) => c.timeouts),
  circuit.counter('circuit_probes_total', 'Trial calls while half-open.', (c) => c.probes),
  circuit.counter('circuit_fallbacks_total', 'Calls given to a fallback.', (c) => c.fallbacks),
  circuit.histogram('circuit_call_duration_seconds', 'How long calls took.', (c) => c.latency),

  retry.counter('retry_calls_total', 'Calls under a retry policy.', (r) => r.calls),
  retry.counter('retries_total', 'Attempts after the first.', (r) => r.retries),
  retry.counter(
    'retry_budget_exhausted_total',
    'Retries that the budget withheld.',
    (r) => r.budgetExhausted,
  ),

  queue.gauge('queue_depth', 'Calls waiting.', (q) => q.depth),
  queue.gauge('queue_max_depth', 'The most calls that may wait.', (q) => q.maxDepth),
  queue.gauge('queue_deferred', 'Calls parked outside the depth.', (q) => q.deferred),
  queue.gauge('queue_oldest_age_seconds', 'The longest wait so far.', (q) => q.oldestAgeMs / 1000),
  queue.gauge('queue_active_workers', 'Calls running.', (q) => q.running),
  queue.gauge('queue_concurrency', 'The most calls that may run at once.', (q) => q.concurrency),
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
