import { INSTANCE_METRICS } from './instance-metrics.js';
import type { Metric } from '../../core/metric.js';
import { POLICY_METRICS } from './policy-metrics.js';

/** Every label is a policy's name or a fixed word, never a client's key. */
export const METRICS: readonly Metric[] = [...POLICY_METRICS, ...INSTANCE_METRICS];
