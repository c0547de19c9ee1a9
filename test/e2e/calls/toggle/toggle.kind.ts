import * as v from 'valibot';
import type { Environment } from '../../../../libs/resilience/src/core/environment.js';
import { OverloadedError } from '../../../../libs/resilience/src/core/errors.js';
import { metricsOf } from '../../../../libs/resilience/src/core/metric.js';
import { flag, optionsObject } from '../../../../libs/resilience/src/core/option-schemas.js';
import {
  ORDER,
  type Policy,
  type PolicyIdentity,
  type PolicyKind,
} from '../../../../libs/resilience/src/core/policy.js';

// A whole kind of policy, to copy from: it refuses calls while it is switched off.

interface Settings {
  readonly on: boolean;
}

interface Stats {
  readonly name: string;
  readonly refused: number;
}

class TogglePolicy implements Policy<Settings, Stats> {
  private refused = 0;

  constructor(
    readonly identity: PolicyIdentity,
    public settings: Settings,
    private readonly environment: Environment,
  ) {}

  refusal(): Error {
    this.refused++;
    this.environment.events.refused(this.identity.name, 'overloaded');
    return new OverloadedError('overloaded', this.identity.publicName);
  }

  update(settings: Settings): void {
    this.settings = settings;
  }

  stats(): Stats {
    return { name: this.identity.name, refused: this.refused };
  }
}

const { counter } = metricsOf(({ name }: Stats) => ({ toggle: name }));

export const toggle: PolicyKind<TogglePolicy> = {
  decorator: 'Toggle',
  key: 'toggles',
  wrapOption: 'toggle',
  schema: optionsObject({ on: v.optional(flag, true) }),
  liveOptions: ['on'],
  metrics: [counter('toggle_refusals_total', 'Calls refused while off.', ({ refused }) => refused)],
  create: (identity, settings, environment) => new TogglePolicy(identity, settings, environment),
  stages: (uses) =>
    uses.map(({ policy }) => ({
      order: ORDER.rateLimit - 1,
      async run(call, next) {
        if (!policy.settings.on) throw policy.refusal();
        return await next(call);
      },
    })),
};
