import { describe, expect, it } from '@jest/globals';
import { CircuitRegistry, RateLimit } from 'nestjs-breakwater';
import { ResilienceDashboardModule } from 'nestjs-breakwater/dashboard';
import { ADAPTERS } from '../../support/app.js';
import { statusesOf } from '../../support/http-client.js';
import { bootShop, fillQueue, Shop } from '../../support/observed-app.js';

const accept = 'application/json';

it('refuses to mount with neither a guard nor public: true', async () => {
  for (const options of [undefined, {}, { public: 'false' }, { guard: [] }, { guard: undefined }]) {
    expect(() => ResilienceDashboardModule.forRoot(options)).toThrow('forRoot({ guard })');
  }
  expect(() => ResilienceDashboardModule.forRoot({ public: true, guard: class {} })).toThrow(
    'both',
  );
  await expect(bootShop({ imports: [ResilienceDashboardModule] })).rejects.toThrow('{ guard }');
});

describe.each(ADAPTERS)('on %s', (adapter) => {
  it('guards the page and its figures alike, and is read-only', async () => {
    const guard = { canActivate: (context) => context.getArgByIndex(0).headers.cookie === 'ops=1' };
    const app = await bootShop({
      adapter,
      resilience: { globalRateLimit: { limit: 0, window: '1m' } },
      imports: [ResilienceDashboardModule.forRoot({ guard, path: 'ops/live' })],
    });
    const get = (headers) => app.request('GET', '/ops/live', { headers });
    const cookie = 'ops=1';
    expect([(await get({})).status, (await get({ accept })).status]).toEqual([403, 403]);
    expect((await get({ cookie })).text).toContain('<!doctype html>');
    expect((await get({ cookie, accept })).body.panels).toHaveLength(4);
    const posted = await app.request('POST', '/ops/live', { headers: { cookie } });
    expect(posted.status).toBeGreaterThanOrEqual(400);
  });
});

it('takes a rate limit that slows down guessing at its guard', async () => {
  const guard = { canActivate: () => false };
  const decorators = [RateLimit({ limit: 2, window: '1m', count: 'failures' })];
  const app = await bootShop({
    imports: [ResilienceDashboardModule.forRoot({ guard, decorators })],
  });
  expect(await statusesOf(app, 3, 'GET', '/dashboard')).toEqual([403, 403, 429]);
});

it('marks a queue that has just shed calls, though it is empty', async () => {
  const app = await bootShop({ imports: [ResilienceDashboardModule.forRoot({ public: true })] });
  await fillQueue(app.get(Shop))();
  const { body } = await app.request('GET', '/dashboard', { headers: { accept } });
  expect(body.panels[2].rows).toMatchObject([
    { tone: 'warn', cells: expect.arrayContaining(['0 of 2']) },
  ]);
});

it('puts the worst first, and stays small with a thousand circuits', async () => {
  const circuits = Object.fromEntries(Array.from({ length: 1000 }, (_, n) => [`c${n}`, {}]));
  const imports = [ResilienceDashboardModule.forRoot({ public: true })];
  const app = await bootShop({ resilience: { circuits }, imports });
  await app.get(CircuitRegistry).get('database').forceOpen();
  const { body, text } = await app.request('GET', '/dashboard', { headers: { accept } });
  expect(body.headline).toBe('Not ready');
  expect(body.findings[0]).toBe('Circuit database is open');
  expect(body.panels[1].rows[0].cells.slice(0, 2)).toEqual(['database', 'open, critical']);
  expect(body.panels[1].note).toBe('And 992 more.');
  expect(text.length).toBeLessThan(10_000);
});
