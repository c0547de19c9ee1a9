import { expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Backpressure } from 'nestjs-breakwater';
import { ResiliencePrometheusModule } from 'nestjs-breakwater/prometheus';
import { bootApp } from '../../support/app.js';
import { statusesOf } from '../../support/http-client.js';
import { bootShop } from '../../support/observed-app.js';
import { eventually } from '../../support/wait.js';

it("logs a circuit's changes and a flood through the app's logger, with no set-up", async () => {
  const entries: any[] = [];
  const write = (entry, context) => context === 'Resilience' && entries.push(entry);
  const app = await bootShop({
    resilience: { circuits: { payments: { resetTimeout: '50ms' } } },
    appOptions: { logger: { log: write, warn: write, error: write } },
  });
  await statusesOf(app, 30, 'GET', '/products', { headers: { 'x-api-key': 'secret-key' } });
  await app.request('POST', '/payments?fail');
  await eventually(async () => expect((await app.request('POST', '/payments')).status).toBe(201));
  await app.close();

  expect(entries.filter(({ event }) => event === 'circuit')).toMatchObject([
    { policy: 'payments', from: 'closed', to: 'open', failures: 2, resetMs: expect.any(Number) },
    { to: 'half-open' },
    { to: 'closed', probeLatencyMs: expect.any(Number) },
  ]);
  const refusals = entries.flatMap((entry) => entry.policies ?? entry);
  const counts = refusals.filter(({ policy }) => policy === 'products').map(({ count }) => count);
  expect(counts.length).toBeLessThan(6);
  expect(counts.reduce((sum, count) => sum + count)).toBe(28);
  expect(JSON.stringify(entries)).not.toMatch(/secret-key|127\.0\.0\.1/);
});

it('logs and counts an accepted job that throws', async () => {
  @Injectable()
  class Mailer {
    @Backpressure({ name: 'mail', respond: 'accepted', durable: false })
    async send(): Promise<any> {
      throw new Error('No such mailbox');
    }
  }
  const errors: unknown[] = [];
  const logger = { log() {}, warn() {}, error: (entry) => errors.push(entry) };
  const app = await bootApp({
    imports: [ResiliencePrometheusModule],
    providers: [Mailer],
    appOptions: { logger },
  });
  const { jobId } = await app.get(Mailer).send();
  await eventually(() => {
    expect(errors).toMatchObject([
      { policy: 'mail', jobId, stack: expect.stringContaining('Mailer.send') },
    ]);
  });
  const { text } = await app.request('GET', '/metrics');
  expect(text).toContain('breakwater_job_failures_total{queue="mail",state="failed"} 1');
});
