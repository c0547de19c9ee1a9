import { metricsOf } from '../../core/metric.js';
import { ORDER, type PolicyKind } from '../../core/policy.js';
import { HedgePolicy, hedgeSchema, type HedgeStats } from './hedge-policy.js';

const { counter } = metricsOf(({ name }: HedgeStats) => ({ policy: name }));

export const hedge: PolicyKind<HedgePolicy> = {
  decorator: 'Hedge',
  key: 'hedges',
  wrapOption: 'hedge',
  schema: hedgeSchema,
  liveOptions: ['after'],
  metrics: [
    counter('hedges_total', 'Second copies of slow calls.', (h) => h.hedges),
    counter('hedges_won_total', 'Second copies that answered first.', (h) => h.won),
  ],
  create: (identity, settings, environment) => new HedgePolicy(identity, settings, environment),
  stages(uses, method) {
    const classifier = method.uses.find(({ policy }) => policy.classifier)?.policy.classifier;
    return uses.map(({ policy }) => ({
      order: ORDER.hedge,
      run: (call, next) => policy.run(call, next, classifier),
    }));
  },
};
