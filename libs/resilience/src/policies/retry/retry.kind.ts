import { metricsOf } from '../../core/metric.js';
import { ORDER, type PolicyKind } from '../../core/policy.js';
import { RetryPolicy, type Classifiers, type RetryStats } from './retry-policy.js';
import { retrySchema } from './retry.settings.js';

const { counter } = metricsOf(({ name }: RetryStats) => ({ policy: name }));

export const retry: PolicyKind<RetryPolicy> = {
  decorator: 'Retry',
  key: 'retries',
  wrapOption: 'retry',
  schema: retrySchema,
  liveOptions: ['attempts', 'backoff', 'budget'],
  metrics: [
    counter('retry_calls_total', 'Calls under a retry policy.', (r) => r.calls),
    counter('retries_total', 'Attempts after the first.', (r) => r.retries),
    counter(
      'retry_budget_exhausted_total',
      'Retries that the budget withheld.',
      (r) => r.budgetExhausted,
    ),
  ],
  create: (identity, settings, environment) => new RetryPolicy(identity, settings, environment),
  stages(uses, method) {
    const breaker = method.uses.find(({ kind }) => kind.wrapOption === 'circuit')?.policy;
    return uses.map(({ policy }) => ({
      order: ORDER.retry,
      wrap: (next) => policy.around(next, breaker?.settings as Classifiers | undefined),
    }));
  },
};
