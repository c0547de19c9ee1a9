import { expect, it } from '@jest/globals';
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
