import { beforeAll, describe, expect, it } from '@jest/globals';
import { JwtService } from '@nestjs/jwt';
import { countStatuses } from '../support/http-client.js';
import { RawClient } from '../support/raw-client.js';
import { eventually } from '../support/wait.js';
import { ADAPTERS, atOnce, BOOT_TIMEOUT_MS, bootSample, inTurn, type Sample } from './sample.js';

describe.each(ADAPTERS)('the sample on %s', (adapter) => {
  let sample: Sample;
  const from = (client: number) => ({ 'x-forwarded-for': `127.0.1.${client}` });
  const pay = (json: unknown = { amount: 5 }) => sample.call('POST /payments', { json });
  const setUpstream = (mode: string) => sample.call('PUT /demo/upstream', { json: { mode } });
  const upstreamCalls = async () => (await sample.call('GET /demo/upstream')).body.calls;
  const circuits = async () =>
    (await sample.call('GET /health/ready')).body.details.resilience.circuits;
  const logIn = (password: string, client: number) =>
    sample.call('POST /auth/login', {
      json: { username: 'demo', password },
      headers: from(client),
    });

  beforeAll(async () => {
    sample = await bootSample({ HTTP_ADAPTER: adapter, TRUST_PROXY: 'loopback' });
  }, BOOT_TIMEOUT_MS);

  it('serves 100 of 110 calls for products, and tells the rest when to retry', async () => {
    const answers = await inTurn(110, () => sample.call('GET /products'));
    expect(countStatuses(answers)).toEqual({ 200: 100, 429: 10 });
    for (const { headers } of answers.slice(100)) expect(headers['retry-after']).toMatch(/^[1-9]/);
  });

  it.each(['/health/live', '/health/ready', '/metrics', '/dashboard', '/docs'])(
    'serves %s with no limit',
    async (path) => {
      const { status, headers } = await sample.call(`GET ${path}`);
      expect([status, headers['x-ratelimit-limit']]).toEqual([200, undefined]);
    },
  );

  it('blocks an address after five failed logins, and counts no good one', async () => {
    expect(countStatuses(await inTurn(7, () => logIn('demo', 1)))).toEqual({ 200: 7 });
    expect(countStatuses(await inTurn(6, () => logIn('guess', 1)))).toEqual({ 401: 5, 429: 1 });
    const blocked = await logIn('demo', 1);
    expect(blocked.status).toBe(429);
    expect(blocked.body.retryAfterSeconds).toBeGreaterThan(500);
  });

  it('gives each tier of search its own limit', async () => {
    const { token } = (await logIn('demo', 2)).body;
    const tiers = [{}, { authorization: `Bearer ${token}` }, { 'x-api-key': 'demo-premium' }];
    const answers = await inTurn(3, (i) => sample.call('GET /search?q=BUO', { headers: tiers[i] }));
    expect(answers.map(({ headers }) => headers['x-ratelimit-limit'])).toEqual([
      '10',
      '100',
      '1000',
    ]);
    expect(answers[0].body).toMatchObject([{ name: 'Buoy' }]);
  });

  it('gives no fresh quota for an unknown key or a bad token', async () => {
    const forge = (sub: string) => new JwtService({ secret: 'another' }).sign({ sub });
    const answers = await inTurn(15, (i) => {
      const claims = [{ 'x-api-key': `key${i}` }, { authorization: `Bearer ${forge(`u${i}`)}` }];
      return sample.call('GET /search', { headers: { ...from(3), ...claims[i % 3] } });
    });
    expect(countStatuses(answers)).toEqual({ 200: 10, 429: 5 });
  });

  it('refuses bad bodies with 400, which never opens the circuit', async () => {
    const bodies = [{}, [], [{ amount: 5 }], { amount: '5' }, { amount: -1 }, null, 'text', 5];
    for (const route of ['POST /payments', 'POST /exports', 'PUT /demo/upstream']) {
      const answers = await inTurn(bodies.length, (i) => sample.call(route, { json: bodies[i] }));
      answers.push(await sample.call(route));
      expect([route, countStatuses(answers)]).toEqual([route, { 400: answers.length }]);
    }
    expect(await upstreamCalls()).toBe(0);
    expect(await circuits()).toEqual({});
  });

  it('opens the circuit on a failing upstream, and closes it with a probe', async () => {
    await setUpstream('failing');
    expect(countStatuses(await inTurn(10, () => pay()))).toEqual({ 502: 5, 503: 5 });
    expect(await upstreamCalls()).toBe(5);
    expect(await circuits()).toEqual({ payments: 'open' });
    await setUpstream('healthy');
    await eventually(async () => expect((await pay()).body).toMatchObject({ amount: 5 }), 20_000);
    expect(await circuits()).toEqual({});
  });

  it('answers 504 for a slow upstream', async () => {
    await setUpstream('slow');
    expect((await pay()).body).toMatchObject({ statusCode: 504, error: 'timeout' });
  });

  it('accepts exports until the queue is full, and completes them', async () => {
    const answers = await atOnce(30, () => sample.call('POST /exports', { json: { rows: 100 } }));
    expect(Object.keys(countStatuses(answers))).toEqual(['202', '503']);
    for (const { body } of answers.filter(({ status }) => status === 202)) {
      await eventually(async () => {
        const job = await sample.call(`GET /exports/${body.jobId}`);
        expect(job.body).toMatchObject({ state: 'completed', result: { rows: 100 } });
      });
    }
    expect((await sample.call('GET /exports/unknown')).status).toBe(404);
  });

  it('shows an export only to its owner', async () => {
    const member = { authorization: `Bearer ${(await logIn('demo', 4)).body.token}` };
    const { body } = await sample.call('POST /exports', { json: { rows: 1 }, headers: member });
    const askers = [member, { 'x-api-key': 'demo-premium' }, {}];
    const answers = await inTurn(3, (i) =>
      sample.call(`GET /exports/${body.jobId}`, { headers: askers[i] }),
    );
    expect(answers.map(({ status }) => status)).toEqual([200, 404, 404]);
  });

  it('keeps webhooks for a broken endpoint, serves the other, and cancels one', async () => {
    const setCrm = (mode: string) => sample.call('PUT /demo/endpoints/crm', { json: { mode } });
    const send = async (endpoint: string, rest = {}) => {
      const json = { endpoint, event: 'order.paid', ...rest };
      const { status, body } = await sample.call('POST /webhooks', { json });
      expect(status).toBe(202);
      return `/webhooks/${body.jobId}`;
    };
    const until = (path: string, view: Record<string, unknown>) =>
      eventually(async () => expect((await sample.call(`GET ${path}`)).body).toMatchObject(view));

    await setCrm('failing');
    const failing = await send('crm');
    const progress = { lastStatus: 500 };
    await until(failing, { state: 'waiting', progress, nextRunAt: expect.any(Number) });
    const delivered = await send('billing');
    await until(delivered, { state: 'completed', attempts: 1 });
    const later = await send('billing', { delaySeconds: 600 });
    const headers = { 'x-api-key': 'demo-premium' };
    expect((await sample.call(`DELETE ${later}`, { headers })).status).toBe(404);
    expect((await sample.call(`DELETE ${later}`)).body).toEqual({
      state: 'cancelled',
      attempts: 0,
    });
    expect((await sample.call(`DELETE ${delivered}`)).status).toBe(409);
    await setCrm('healthy');
    await until(failing, { state: 'completed', progress: { lastStatus: 200 } });
  });

  it('has no dashboard actions without a password', async () => {
    const json = { action: 'ban', address: '203.0.113.1' };
    expect((await sample.call('POST /dashboard', { json })).status).toBe(404);
  });

  it('documents each route, its tiers, its errors and the API key', async () => {
    const { paths, components } = (await sample.call('GET /docs-json')).body;
    const operations = Object.values(paths).flatMap((methods) => Object.values<any>(methods));
    expect(operations.filter(({ summary }) => !summary)).toEqual([]);
    expect(components.securitySchemes.apiKey).toMatchObject({ in: 'header', name: 'x-api-key' });

    const [chat, search] = [paths['/chat'].post, paths['/search'].get];
    expect(chat.security).toEqual([{ bearer: [] }, { apiKey: [] }]);
    expect(search.security).toEqual(expect.arrayContaining([{}, { bearer: [] }, { apiKey: [] }]));
    expect(search.description).toContain('premium: 1000 a minute');
    expect(chat.description).toContain('500 tokens a month');
    const statusesOf = ({ responses }) => Object.keys(responses).join(' ');
    expect(statusesOf(chat)).toBe('200 400 401 429 502 503 504');
    expect(statusesOf(paths['/exports'].post)).toBe('202 400 503');
  });

  it('refuses an oversized body unread', async () => {
    const client = await RawClient.connect(sample.url);
    client.sendHead('POST /payments', { 'content-length': 200_000 });
    expect(await client.answer()).toMatch(/^HTTP\/1.1 413/);
    client.close();
  });

  it('ends cleanly on SIGTERM', async () => {
    expect(await sample.stop('SIGTERM')).toBe(0);
  });
});
