import { describe, expect, it } from '@jest/globals';
import { Controller, Get, UseGuards } from '@nestjs/common';
import { OperationalRoute, RateLimit, ResilienceControl } from 'nestjs-breakwater';
import { ADAPTERS, bootApp } from '../../support/app.js';

const signIn = {
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    request.user = { id: Number(request.headers.user) };
    return true;
  },
};

describe.each(ADAPTERS)('a ban on %s', (adapter) => {
  it('stops an address on every route but the operational ones, in an app with no rule', async () => {
    @Controller()
    class Routes {
      @Get('open') open() {}
      @Get('ping') @OperationalRoute() ping() {}
    }
    const app = await bootApp({ adapter, controllers: [Routes], resilience: { trustProxy: 1 } });
    const get = (path, address) =>
      app.request('GET', path, { headers: { 'x-forwarded-for': address } });
    await app.get(ResilienceControl).ban({ address: '192.0.2.0/24' }, { for: '1h' });

    const { status, headers, body } = await get('/open', '192.0.2.9');
    expect([status, body.error]).toEqual([429, 'rate_limited']);
    expect(Number(headers['retry-after'])).toBeGreaterThan(3500);
    expect((await get('/unknown', '192.0.2.9')).status).toBe(429);
    expect((await get('/ping', '192.0.2.9')).status).toBe(200);
    expect((await get('/open', '198.51.100.1')).status).toBe(200);
  });

  it('stops a user wherever a rule is keyed by user', async () => {
    @Controller()
    @UseGuards(signIn)
    class Routes {
      @Get('mine') @RateLimit({ limit: 9, window: '1m', key: 'user' }) mine() {}
      @Get('public') @RateLimit({ limit: 9, window: '1m' }) everyone() {}
    }
    const app = await bootApp({ adapter, controllers: [Routes] });
    const get = async (path, user) =>
      (await app.request('GET', path, { headers: { user } })).status;
    await app.get(ResilienceControl).ban({ user: '7' }, { for: '1h' });
    expect([await get('/mine', 7), await get('/mine', 8), await get('/public', 7)]).toEqual([
      429, 200, 200,
    ]);
  });
});
