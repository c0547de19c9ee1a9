import { describe, expect, it } from '@jest/globals';
import {
  Catch,
  Controller,
  Get,
  Injectable,
  Scope,
  UseFilters,
  type ArgumentsHost,
} from '@nestjs/common';
import { APP_FILTER } from '@nestjs/core';
import {
  CircuitBreaker,
  CircuitOpenError,
  CircuitRegistry,
  RateLimit,
  RateLimiter,
  ResilienceEvents,
} from 'nestjs-breakwater';
import { ManualClock, ResilienceTestingModule } from 'nestjs-breakwater/testing';
import { ADAPTERS, bootApp } from '../../support/app.js';
import { routeWith } from '../../support/route-with.js';

const never = { limit: 0, window: '1m' };

@Injectable()
class Billing {
  @CircuitBreaker({ name: 'payments' })
  async charge() {}
}

@Catch()
class AppFilter {
  catch(error, host: ArgumentsHost) {
    const response = host.switchToHttp().getResponse();
    response.status(error.getStatus()).send({ filtered: error.getResponse() });
  }
}

@Controller()
class Routes {
  constructor(private readonly billing: Billing) {}

  @Get('early') @RateLimit(never) early() {}
  @Get('late') @RateLimit({ ...never, early: false }) late() {}
  @Get('inside') inside() {
    return this.billing.charge();
  }
  @Get('scoped') @UseFilters(AppFilter) scoped() {
    return this.billing.charge();
  }
  @Get('login') @RateLimit({ name: 'login', limit: 1, window: '1m', count: 'failures' }) login() {
    return this.billing.charge();
  }
}

describe.each(ADAPTERS)('on %s', (adapter) => {
  async function boot(resilience = {}, providers = []) {
    const app = await bootApp({
      adapter,
      resilience,
      controllers: [Routes],
      providers: [Billing, ...providers],
    });
    app.get(CircuitRegistry).get('payments').forceOpen();
    return app;
  }

  it('gives each of a run of early refusals its own limit and wait', async () => {
    const byTier = { limit: (request) => Number(request.headers.tier), cost: 9, early: true };
    @Controller()
    class Tiers {
      @Get('minute') @RateLimit({ ...byTier, name: 'minute', window: '1m' }) minute() {}
      @Get('hour') @RateLimit({ ...byTier, name: 'hour', window: '1h' }) hour() {}
    }
    const clock = new ManualClock();
    const imports = [ResilienceTestingModule.forRoot({ clock })];
    const app = await bootApp({ adapter, controllers: [Tiers], imports });
    const ask = async (path, tier) => {
      const { body, headers } = await app.request('GET', path, { headers: { tier } });
      return [body.limit, body.retryAfterSeconds, headers['retry-after']];
    };
    expect(await ask('/minute', '1')).toEqual(['1/1m', 60, '60']);
    expect(await ask('/minute', '2')).toEqual(['2/1m', 60, '60']);
    await app.get(RateLimiter).block('minute', '127.0.0.1', '1h');
    expect(await ask('/minute', '2')).toEqual(['2/1m', 3600, '3600']);
    expect(await ask('/hour', '2')).toEqual(['2/1h', 3600, '3600']);
  });

  it("answers a provider's refusal, on a route with no policy, with Retry-After", async () => {
    const { status, headers, body } = await (await boot()).request('GET', '/inside');
    expect(status).toBe(503);
    expect(body).toEqual({
      statusCode: 503,
      error: 'circuit_open',
      message: expect.any(String),
      retryAfterSeconds: Number(headers['retry-after']),
    });
  });

  it('shapes early, late and inner refusals with refusalBody, once each', async () => {
    const app = await boot({ refusalBody: (error) => ({ was: error.getResponse().error }) });
    expect((await app.request('GET', '/early')).body).toEqual({ was: 'rate_limited' });
    expect((await app.request('GET', '/late')).body).toEqual({ was: 'rate_limited' });
    expect((await app.request('GET', '/inside')).body).toEqual({ was: 'circuit_open' });
    expect((await app.request('GET', '/scoped')).body).toEqual({
      filtered: { was: 'circuit_open' },
    });
  });

  it.each(['/early', '/late', '/inside'])('answers %s as problem+json', async (path) => {
    const app = await boot({
      refusalContentType: 'Application/Problem+JSON ',
      refusalBody: (error, request) => ({ statusCode: error.getStatus(), instance: request.url }),
    });
    const { status, headers, body } = await app.request('GET', path);
    expect(headers['content-type']).toMatch(/^application\/problem\+json/);
    expect(body).toEqual({ statusCode: status, instance: path });
  });

  it.each(['/early', '/late', '/inside'])('answers %s in plain text', async (path) => {
    const app = await boot({ refusalContentType: 'text/plain', refusalBody: () => 'Später' });
    const { headers, text } = await app.request('GET', path);
    expect([headers['content-type'], text]).toEqual(['text/plain', 'Später']);
  });

  it('refuses a content type that is not one', async () => {
    await expect(boot({ refusalContentType: 'json\r\nx: y' })).rejects.toThrow(/media type/);
  });

  it('gives each request its own body when they share one error', async () => {
    const shared = new CircuitOpenError('payments', 1000);
    @Controller()
    class Sharing {
      @Get(':id') read() {
        throw shared;
      }
    }
    const refusalBody = (error, { url }) => ({ ...error.getResponse(), [url]: true });
    const app = await bootApp({ adapter, controllers: [Sharing], resilience: { refusalBody } });
    await app.request('GET', '/ann');
    const { text } = await app.request('GET', '/bob');
    expect([text.includes('/ann'), text.includes('/bob')]).toEqual([false, true]);
  });

  it('gives the length of this calendar month, and the time until its end', async () => {
    const controllers = [
      routeWith(RateLimit({ name: 'plan', limit: 1, window: { calendar: 'month' } })),
    ];
    const clock = new ManualClock(new Date('2027-02-28T23:00Z'));
    const imports = [ResilienceTestingModule.forRoot({ clock })];
    const app = await bootApp({ adapter, controllers, imports });
    for (const status of [200, 429]) {
      const answer = await app.request('GET', '/');
      expect(answer.status).toBe(status);
      expect(answer.headers).toMatchObject({
        'ratelimit-policy': `"plan";q=1;w=${28 * 86_400}`,
        ratelimit: '"plan";r=0;t=3600',
        'x-ratelimit-reset': `${Date.UTC(2027, 2, 1) / 1000}`,
      });
    }
  });

  it('reports an error in answering, and goes on serving', async () => {
    const breakHead = (request, response, next) => {
      if (request.headers.broken) {
        response.writeHead = () => {
          throw new Error('no head');
        };
      }
      next();
    };
    const controllers = [routeWith(RateLimit({ ...never, early: true, key: async () => 'a' }))];
    const app = await bootApp({ adapter, controllers, prepare: (nest) => nest.use(breakHead) });
    const failures = [];
    app
      .get(ResilienceEvents)
      .ofType('failure')
      .subscribe(({ source }) => failures.push(source));
    await expect(app.request('GET', '/', { headers: { broken: '1' } })).rejects.toThrow();
    expect(failures).toEqual(['refusal']);
    expect((await app.request('GET', '/')).status).toBe(429);
  });

  it('still refuses when refusalBody throws', async () => {
    const app = await boot({ refusalBody: (error) => error.missing.property });
    for (const path of ['/early', '/late']) {
      expect((await app.request('GET', path)).body).toMatchObject({ error: 'rate_limited' });
    }
  });

  it.each([Scope.DEFAULT, Scope.REQUEST])(
    "leaves all but early refusals to the app's filter of scope %d, with Retry-After",
    async (scope) => {
      const app = await boot({}, [{ provide: APP_FILTER, useClass: AppFilter, scope }]);
      for (const path of ['/early', '/late', '/inside', '/scoped']) {
        const { headers, body } = await app.request('GET', path);
        expect(Number(headers['retry-after'])).toBeGreaterThanOrEqual(1);
        expect('filtered' in body).toBe(path !== '/early');
      }
    },
  );

  it("does not count our own refusal as a client's failure", async () => {
    const app = await boot();
    expect((await app.request('GET', '/login')).status).toBe(503);
    expect((await app.get(RateLimiter).peek('login', '127.0.0.1')).remaining).toBe(1);
  });

  it('reveals no class name', async () => {
    const app = await boot({ refusalBody: ({ policy, message }) => ({ policy, message }) });
    const { headers, text } = await app.request('GET', '/early');
    expect(headers.ratelimit).toMatch(/^"[\w-]+";r=0;t=\d+$/);
    expect(JSON.stringify(headers) + text).not.toContain('Routes');
  });

  it.each([
    [{ ietf: false }, ['x-ratelimit-limit', 'x-ratelimit-remaining', 'x-ratelimit-reset']],
    [{ xRateLimit: 'False' }, ['ratelimit-policy', 'ratelimit']],
    [false, []],
  ])('with rateLimitHeaders %j sends %j', async (rateLimitHeaders, names) => {
    const controllers = [routeWith(RateLimit({ limit: 1, window: '1m' }))];
    const app = await bootApp({ adapter, controllers, resilience: { rateLimitHeaders } });
    const { headers } = await app.request('GET', '/');
    expect(Object.keys(headers).filter((name) => name.includes('ratelimit'))).toEqual(names);
  });
});
