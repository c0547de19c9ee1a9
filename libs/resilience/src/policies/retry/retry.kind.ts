import { metricsOf } from '../../core/metric.js';
import { ORDER, type PolicyKind } from '../../core/policy.js';
import { RetryPolicy, type RetryStats } from './retry-policy.js';
import { RetryRules } from './retry-rules.js';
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
    // A write may be unsafe to repeat, so only a decorator on the handler itself can ask for that.
    const wanted = uses.filter(({ isInherited }) => !isInherited || method.access !== 'write');
    return wanted.map(({ policy }) => {
      const rules = new RetryRules(policy, method);
      return { order: ORDER.retry, run: (call, next) => policy.run(call, next, rules) };
    });
  },
};
