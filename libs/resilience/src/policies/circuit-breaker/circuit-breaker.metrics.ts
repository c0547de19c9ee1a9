import { by, metricsOf } from '../../core/metric.js';
import type { CircuitStats } from './circuit-counters.js';

const circuit = metricsOf(({ name }: CircuitStats) => ({ circuit: name }));

export const CIRCUIT_METRICS = [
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
];
