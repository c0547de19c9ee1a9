import type { ErrorPredicate } from '../../core/failures/failure-classification.js';
import { metricsOf } from '../../core/metric.js';
import { ORDER, type PolicyKind, type ProtectedMethod } from '../../core/policy.js';
import { RetryPolicy } from './retry-policy.js';
import type { RetryStats } from './retry-policy.js';
import { retrySchema } from './retry.settings.js';

const { counter } = metricsOf(({ name }: RetryStats) => ({ policy: name }));

export const retry: PolicyKind<RetryPolicy> = {
  decorator: 'Retry',
  key: 'retries',
  wrapOption: 'retry',
  schema: retrySchema,
  metrics: [
    counter('retry_calls_total', 'Calls under a retry policy.', (r) => r.calls),
    counter('retries_total', 'Attempts after the first.', (r) => r.retries),
    counter(
      'retry_budget_exhausted_total',
      'Retries that the budget withheld.',
      (r) => r.budgetExhausted,
    ),
  ],
  create: (identity, settings, { clock, pauses }) =>
    new RetryPolicy(identity, settings, clock, pauses),
  stages: (uses, method) =>
    uses.map(({ policy }) => ({
      order: ORDER.retry,
      wrap: (next) => policy.around(next, classifierOf(method)),
    })),
};

/** The custom classifier of the method's circuit. */
function classifierOf({ uses }: ProtectedMethod): ErrorPredicate | undefined {
  return uses
    .map(({ policy }) => (policy as { isFailure?: ErrorPredicate }).isFailure)
    .find(Boolean);
}
