import { Agent, request as httpRequest } from 'node:http';
import { text } from 'node:stream/consumers';
import { describe, expect, it } from '@jest/globals';
import { Body, Controller, Get, Post } from '@nestjs/common';
import {
  OperationalRoute,
  RateLimit,
  RateLimiter,
  ResilienceControl,
  ResilienceEvents,
} from 'nestjs-breakwater';
import { ManualClock, ResilienceTestingModule } from 'nestjs-breakwater/testing';
import { ADAPTERS, bootApp } from '../../support/app.js';
import { statusesOf } from '../../support/http-client.js';
import { useStores } from '../../support/stores.js';

const SHOP = 'https://shop.example';
const BLOG = 'https://blog.example';
const ALLOWED = 'access-control-allow-origin';
const stores = useStores();

let isExempt = false;

@Controller()
class Routes {
  @Get('search') @RateLimit({ name: 'search', limit: 1, window: '1m' }) search() {}
  @Get('keyed')
  @RateLimit({ limit: 1, window: '1m', key: { header: 'x-request-id' }, early: true })
  keyed() {}
  @Get('exempt')
  @RateLimit({ limit: 0, window: '1m', skip: () => isExempt, early: true })
  exempt() {}
  @Get('open') open() {}
  @Get('items/:id') @RateLimit({ name: 'item', limit: 1, window: '1m' }) item() {}
  @Post('upload') @RateLimit({ limit: 0, window: '1m' }) upload() {}
  @Post('echo') echo(@Body() body: object) {
    return body;
  }
  @Get('ping') @OperationalRoute() ping() {}
}

describe.each(ADAPTERS)('a flood on %s', (adapter) => {
  async function boot(resilience = {}, cors: any = { origin: [SHOP, BLOG], credentials: true }) {
    const clock = new ManualClock();
    const counts = { middleware: 0, refusals: 0 };
    const middleware = (request, response, next) => {
      counts.middleware++;
      response.setHeader('set-cookie', `visit=${counts.middleware}`);
      if (request.headers.preview || request.url.includes('preview')) response.end('preview');
      else next();
    };
    const app = await bootApp({
      adapter,
      resilience,
      controllers: [Routes],
      imports: [ResilienceTestingModule.forRoot({ clock })],
      prepare: (nest) => nest.use(middleware).enableCors(cors),
    });
    app
      .get(ResilienceEvents)
      .ofType('refusal')
      .subscribe(() => counts.refusals++);
    const get = (path, headers = {}, from?: string) => app.request('GET', path, { headers, from });
    const flood = (path = '/search', headers = {}) =>
      statusesOf(app, 105, 'GET', path, { headers });
    /** The answer, and whether it was given before the middleware. */
    const probe = async (...args: Parameters<typeof get>) => {
      const before = counts.middleware;
      const answer = await get(...args);
      return { ...answer, isEarly: counts.middleware === before };
    };
    return { app, clock, counts, get, flood, probe };
  }

  it.each(stores)('skips middleware only past 100 a second, in $name', async ({ options }) => {
    const { app, counts, get, probe } = await boot(options());
    await statusesOf(app, 100, 'GET', '/search');
    const ordinary = await get('/search');
    expect(counts).toEqual({ middleware: 101, refusals: 100 });

    expect(await statusesOf(app, 20, 'GET', '/search')).toEqual(Array(20).fill(429));
    expect(counts).toEqual({ middleware: 103, refusals: 120 });
    const repeated = await probe('/search');
    expect(repeated).toMatchObject({
      isEarly: true,
      body: { error: 'rate_limited', limit: '1/1m' },
    });
    expect(Object.keys(repeated.headers).sort()).toEqual(
      Object.keys(ordinary.headers)
        .filter((name) => !/set-cookie|x-powered-by/.test(name))
        .sort(),
    );

    await app.get(RateLimiter).reset('search', '127.0.0.1');
    expect(await statusesOf(app, 2, 'GET', '/search')).toEqual([200, 429]);
  });

  it('keeps the CORS headers right for each origin', async () => {
    const { get, flood, probe } = await boot();
    await flood('/search', { origin: SHOP });
    for (const origin of [BLOG, 'https://other.example', SHOP]) {
      const ordinary = await get('/search', { origin });
      const { isEarly, headers } = await probe('/search', { origin });
      expect(isEarly).toBe(true);
      expect(headers[ALLOWED]).toBe(origin.includes('other') ? undefined : origin);
      expect(headers.vary).toBe('Origin');
      expect(headers['access-control-allow-credentials']).toBe(
        ordinary.headers['access-control-allow-credentials'],
      );
    }
  });

  it('gives a path its own CORS headers during a flood of another', async () => {
    const byPath = ({ url }, use) => use(null, { origin: url === '/items/shop' ? SHOP : BLOG });
    const cors = adapter === 'express' ? byPath : { delegator: byPath };
    const { flood, probe } = await boot({}, cors);
    await flood('/items/shop', { origin: SHOP });
    for (const isEarly of [false, true]) {
      expect(await probe('/items/blog', { origin: SHOP })).toMatchObject({
        isEarly,
        status: 429,
        headers: { [ALLOWED]: BLOG },
      });
    }
    expect((await probe('/items/shop', { origin: SHOP })).headers[ALLOWED]).toBe(SHOP);
  });

  it("keeps a connection's next body whole after the repeats on it", async () => {
    const { app, counts } = await boot();
    const agent = new Agent({ keepAlive: true, maxSockets: 1 });
    const body = JSON.stringify({ text: 'x'.repeat(70_000) });
    const headers = { 'content-type': 'application/json', 'content-length': body.length };
    const post = (path: string) =>
      new Promise<any>((resolve) => {
        httpRequest(app.url + path, { method: 'POST', agent, headers }, resolve).end(body);
      }).then(text);
    for (let sent = 0; sent < 110; sent++) expect(await post('/upload')).toContain('rate_limited');
    expect(counts.middleware).toBe(102);
    expect(await post('/echo')).toBe(body);
    agent.destroy();
  });

  it('refuses nothing that would have been served', async () => {
    const { app, get, flood, probe } = await boot();
    await flood();
    const preflight = { origin: SHOP, 'access-control-request-method': 'GET' };
    const answers = [
      await get('/open'),
      await get('/search', {}, '127.0.0.2'),
      await get('/search', { preview: '1' }),
      await get('/search?preview'),
      await app.request('OPTIONS', '/search', { headers: preflight }),
    ];
    expect(answers.map(({ status }) => status)).toEqual([200, 200, 200, 200, 204]);
    expect((await probe('/search')).isEarly).toBe(true);
  });

  it("looks past a proxy's request id, unless the rule is keyed by it", async () => {
    const { flood, probe } = await boot();
    for (const path of ['/search', '/keyed']) await flood(path, { 'x-request-id': 'a' });
    expect((await probe('/search', { 'x-request-id': 'b' })).isEarly).toBe(true);
    expect((await probe('/keyed', { 'x-request-id': 'a' })).isEarly).toBe(true);
    expect((await probe('/keyed', { 'x-request-id': 'b' })).status).toBe(200);
  });

  it('asks a function option every time', async () => {
    const { flood, get } = await boot();
    isExempt = false;
    await flood('/exempt');
    isExempt = true;
    expect((await get('/exempt')).status).toBe(200);
  });

  it('keeps Retry-After true, and ends when the client slows down', async () => {
    const { clock, flood, probe } = await boot();
    await flood();
    const seconds = Number((await probe('/search')).headers['retry-after']);
    await clock.advance('1s');
    expect((await probe('/search')).isEarly).toBe(false);
    expect(await probe('/search')).toMatchObject({
      isEarly: true,
      headers: { 'retry-after': `${seconds - 1}` },
    });
    await clock.advance('1s');
    await probe('/search');
    expect((await probe('/search')).isEarly).toBe(false);
  });

  it("repeats the app's own body and type", async () => {
    const { flood, probe } = await boot({
      refusalBody: (_error, request) => ({ id: request.headers['x-request-id'] }),
      refusalContentType: 'application/problem+json',
    });
    await flood('/search', { 'x-request-id': 'a' });
    const { isEarly, body, headers } = await probe('/search', { 'x-request-id': 'a' });
    expect([isEarly, body]).toEqual([true, { id: 'a' }]);
    expect(headers['content-type']).toBe('application/problem+json');
    expect((await probe('/search', { 'x-request-id': 'b' })).body).toEqual({ id: 'b' });
  });

  it('answers a banned client early too, until the ban is lifted', async () => {
    const { app, counts, flood, get, probe } = await boot();
    await app.get(ResilienceControl).ban({ address: '127.0.0.1' }, { for: '1h' });
    await flood('/open');
    expect(await probe('/open')).toMatchObject({ status: 429, isEarly: true });
    expect(counts.refusals).toBe(106);
    expect((await get('/ping')).status).toBe(200);
    await app.get(ResilienceControl).unban({ address: '127.0.0.1' });
    expect((await get('/open')).status).toBe(200);
  });
});
