import { expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Policies, RateLimit, ResilienceControl } from 'nestjs-breakwater';
import { ResiliencePrometheusModule } from 'nestjs-breakwater/prometheus';
import { declarePolicy } from '../../../../libs/resilience/src/nest/decorators/declarations.js';
import { POLICY_KINDS } from '../../../../libs/resilience/src/nest/policy-kinds.js';
import { bootApp } from '../../../support/app.js';
import { toggle } from './toggle.kind.js';

POLICY_KINDS.push(toggle);

const Toggle = (name: string) => declarePolicy('Toggle', [name]);

@Injectable()
class Reports {
  @RateLimit({ limit: 1, window: '1m' })
  @Toggle('reports')
  async build() {
    return 'built';
  }
}

const boot = (on: unknown) =>
  bootApp({
    imports: [ResiliencePrometheusModule.forRoot()],
    providers: [Reports],
    resilience: { toggles: { reports: { on } } } as never,
  });

it('one folder and one line give a policy its decorator, options, order, metric and live change', async () => {
  const app = await boot('False');
  const wrapped = app.get(Policies).wrap({ toggle: 'reports' } as never, async () => 'built');
  await expect(app.get(Reports).build()).rejects.toMatchObject({ policy: 'reports' });
  await expect(wrapped()).rejects.toMatchObject({ policy: 'reports' });
  const { text } = await app.request('GET', '/metrics');
  expect(text).toContain('breakwater_toggle_refusals_total{toggle="reports"} 2');
  expect(text).toMatch(/breakwater_refusals_total{policy="reports",.*} 2/);

  await app.get(ResilienceControl).override({ toggles: { reports: { on: true } } } as never);
  expect(await app.get(Reports).build()).toBe('built');
});

it('and its options are checked at boot', async () => {
  await expect(boot('maybe')).rejects.toThrow('toggles.reports: on must be true or false');
});

it('a decorator whose kind is not registered stops the boot', async () => {
  @Injectable()
  class Forgotten {
    @declarePolicy('Unlisted', [])
    async run() {}
  }
  await expect(bootApp({ providers: [Forgotten] })).rejects.toThrow('@Unlisted: would do nothing');
});
