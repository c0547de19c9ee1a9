import { describe, expect, it } from '@jest/globals';
import {
  Body,
  Controller,
  Get,
  Injectable,
  Post,
  UnauthorizedException,
  UseGuards,
} from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { RateLimit, RateLimiter, RateLimitGuard, SkipRateLimit } from 'nestjs-breakwater';
import { ADAPTERS, bootApp } from '../../support/app.js';
import { countStatuses, statusesOf } from '../../support/http-client.js';
import { routeWith } from '../../support/route-with.js';
import { useStores } from '../../support/stores.js';
import { deferred, eventually, sleep } from '../../support/wait.js';

@Injectable()
class Auth {
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    if (!request.headers.authorization) throw new UnauthorizedException();
    request.user = { sub: request.headers.authorization };
    return true;
  }
}

const as = (user: string, from?: string) => ({ headers: { authorization: user }, from });

describe.each(useStores())('in $name', (store) => {
  describe.each(ADAPTERS)('on %s', (adapter) => {
    const boot = (controller, resilience = {}, setup = {}) =>
      bootApp({
        adapter,
        controllers: [controller],
        resilience: { ...store.options(), ...resilience },
        ...setup,
      });

    it('admits exactly the limit, and says so in headers and body', async () => {
      const app = await boot(routeWith(RateLimit({ name: 'shop', limit: 100, window: '1m' })));
      const answers = await Promise.all(Array.from({ length: 110 }, () => app.request('GET', '/')));
      expect(countStatuses(answers)).toEqual({ 200: 100, 429: 10 });

      const first = answers.find(({ headers }) => headers['x-ratelimit-remaining'] === '99');
      expect(first.headers['x-ratelimit-limit']).toBe('100');
      expect(first.headers['ratelimit-policy']).toBe('"shop";q=100;w=60');
      expect(first.headers.ratelimit).toMatch(/^"shop";r=99;t=6[01]$/);
      const resetsIn = Number(first.headers['x-ratelimit-reset']) - Date.now() / 1000;
      expect(resetsIn).toBeGreaterThan(45);
      expect(resetsIn).toBeLessThan(63);

      const { headers, body } = answers.find(({ status }) => status === 429);
      const seconds = Number(headers['retry-after']);
      expect(body).toEqual({
        statusCode: 429,
        error: 'rate_limited',
        message: 'Too many requests',
        retryAfterSeconds: seconds,
        limit: '100/1m',
      });
      expect(headers.ratelimit).toBe(`"shop";r=0;t=${seconds}`);
    });

    it('lets a client that keeps retrying pass once its first Retry-After has elapsed', async () => {
      const app = await boot(routeWith(RateLimit({ limit: 1, window: '2s' })));
      await app.request('GET', '/');
      const refused = await app.request('GET', '/');
      const waited = sleep(Number(refused.headers['retry-after']) * 1000);
      expect(await statusesOf(app, 3, 'GET', '/')).toEqual([429, 429, 429]);
      await waited;
      expect((await app.request('GET', '/')).status).toBe(200);
    });

    it('keeps addresses apart, and lets RateLimiter reach the same quota', async () => {
      const app = await boot(routeWith(RateLimit({ name: 'door', limit: 1, window: '1m' })));
      expect(await statusesOf(app, 2, 'GET', '/')).toEqual([200, 429]);
      expect(await statusesOf(app, 2, 'GET', '/', { from: '127.0.0.2' })).toEqual([200, 429]);
      await app.get(RateLimiter).reset('door', '127.0.0.1');
      expect(await statusesOf(app, 2, 'GET', '/')).toEqual([200, 429]);
    });

    it('charges once when the app binds the guard again', async () => {
      const rule = RateLimit({ limit: () => 1, window: '1m' });
      const app = await boot(
        routeWith(rule, UseGuards(RateLimitGuard)),
        {},
        { providers: [{ provide: APP_GUARD, useClass: RateLimitGuard }] },
      );
      expect(await statusesOf(app, 2, 'GET', '/')).toEqual([200, 429]);
    });

    it.each([3, () => 3])('limits by address before auth, with limit %p', async (limit) => {
      const app = await boot(
        routeWith(RateLimit({ limit, window: '1m' })),
        {},
        { providers: [{ provide: APP_GUARD, useClass: Auth }] },
      );
      expect(await statusesOf(app, 4, 'GET', '/')).toEqual([401, 401, 401, 429]);
    });

    it.each(['above', 'below'])('limits by user after an auth guard %s it', async (order) => {
      const decorators = [UseGuards(Auth), RateLimit({ limit: 1, window: '1m', key: 'user' })];
      const app = await boot(routeWith(...(order === 'above' ? decorators : decorators.reverse())));
      expect(await statusesOf(app, 2, 'GET', '/', as('ann'))).toEqual([200, 429]);
      expect(await statusesOf(app, 1, 'GET', '/', as('ann', '127.0.0.2'))).toEqual([429]);
      expect(await statusesOf(app, 2, 'GET', '/', as('bob'))).toEqual([200, 429]);
    });

    it('spends an overall budget only on calls that are admitted', async () => {
      const rules = RateLimit(
        { limit: 2, window: '1m', key: 'user' },
        { name: 'budget', limit: 5, window: '1d', key: 'global' },
      );
      const app = await boot(routeWith(rules, UseGuards(Auth)));
      await statusesOf(app, 10, 'GET', '/');
      expect(await statusesOf(app, 4, 'GET', '/', as('ann'))).toEqual([200, 200, 429, 429]);
      expect(await statusesOf(app, 2, 'GET', '/', as('bob'))).toEqual([200, 200]);
      expect(await statusesOf(app, 2, 'GET', '/', as('cat'))).toEqual([200, 429]);
    });

    it('gives back an early charge when a later rule of the same stage refuses', async () => {
      const rules = RateLimit(
        { name: 'early', limit: 10, window: '1m' },
        { limit: () => 1, window: '1m' },
      );
      const app = await boot(routeWith(rules));
      expect(await statusesOf(app, 4, 'GET', '/')).toEqual([200, 429, 429, 429]);
      await eventually(async () =>
        expect((await app.get(RateLimiter).peek('early', '127.0.0.1')).remaining).toBe(9),
      );
    });

    it('keys by a header, and keeps it apart from the address that it falls back to', async () => {
      const rule = { limit: 1, window: '1m', key: { header: 'X-Api-Key' } };
      const app = await boot(routeWith(RateLimit(rule)));
      const keyed = (key) => statusesOf(app, 2, 'GET', '/', { headers: { 'x-api-key': key } });
      expect(await keyed('127.0.0.1')).toEqual([200, 429]);
      expect(await keyed('k'.repeat(8000))).toEqual([200, 429]);
      expect(await keyed('')).toEqual([200, 429]);
      expect(await statusesOf(app, 1, 'GET', '/')).toEqual([429]);
    });

    it('gives function options the request and the context', async () => {
      const seen = [];
      const rule = {
        window: '1m',
        limit: async (request, context) => {
          seen.push(context.getHandler().name);
          return request.headers.tier === 'gold' ? '4' : 0;
        },
        cost: (request) => Number(request.query.cost ?? 1),
        skip: (request) => request.headers.tier === 'staff',
      };
      const app = await boot(routeWith(RateLimit(rule)));
      const tier = (name, count, path = '/') =>
        statusesOf(app, count, 'GET', path, { headers: { tier: name } });
      expect(await tier('none', 1)).toEqual([429]);
      expect(await tier('gold', 1, '/?cost=-5')).toEqual([500]);
      expect(await tier('gold', 3, '/?cost=2')).toEqual([200, 200, 429]);
      expect(await tier('staff', 2)).toEqual([200, 200]);
      expect(new Set(seen)).toEqual(new Set(['read']));
    });

    it('adds module, class and method rules, less the skipped ones', async () => {
      @Controller()
      @RateLimit({ name: 'class', limit: 2, window: '1m' })
      class Routes {
        @Get('all') all() {}
        @Get('free') @SkipRateLimit() free() {}
        @Get('own') @SkipRateLimit() @RateLimit({ limit: 1, window: '1m' }) own() {}
        @Get('some') @SkipRateLimit('class') some() {}
      }
      const app = await boot(Routes, {
        globalRateLimit: [
          { limit: 4, window: '1m' },
          { limit: 50, window: '1h' },
        ],
      });
      const { headers } = await app.request('GET', '/all');
      expect(headers['x-ratelimit-remaining']).toBe('1');
      expect(headers.ratelimit.match(/r=\d+/g)).toEqual(['r=1', 'r=3', 'r=49']);
      expect(await statusesOf(app, 2, 'GET', '/all')).toEqual([200, 429]);
      expect(await statusesOf(app, 3, 'GET', '/some')).toEqual([200, 200, 429]);
      expect(await statusesOf(app, 1, 'GET', '/unknown')).toEqual([429]);
      expect(await statusesOf(app, 3, 'GET', '/free')).toEqual([200, 200, 200]);
      expect(await statusesOf(app, 2, 'GET', '/own')).toEqual([200, 429]);
    });

    it('shares a named quota between routes, each at its own cost', async () => {
      @Controller()
      class Routes {
        @Get('a') @RateLimit('shared') a() {}
        @Get('b') @RateLimit({ name: 'shared', cost: 2 }) b() {}
      }
      const app = await boot(Routes, { rateLimits: { shared: { limit: 3, window: '1m' } } });
      expect(await statusesOf(app, 2, 'GET', '/b')).toEqual([200, 429]);
      expect(await statusesOf(app, 2, 'GET', '/a')).toEqual([200, 429]);
    });

    it('spaces the calls of a leaky bucket', async () => {
      const rule = { algorithm: 'leaky-bucket', limit: 2, window: '1s', burst: 3 } as const;
      const app = await boot(routeWith(RateLimit(rule)));
      const started = Date.now();
      const answers = await Promise.all([1, 2, 3].map(() => app.request('GET', '/')));
      expect(countStatuses(answers)).toEqual({ 200: 3 });
      expect(Date.now() - started).toBeGreaterThanOrEqual(990);
    });

    it('never refuses for a shadow rule, and does not show it', async () => {
      const app = await boot(routeWith(RateLimit({ limit: 0, window: '1m', shadow: true })));
      const { status, headers } = await app.request('GET', '/');
      expect(status).toBe(200);
      expect(headers.ratelimit).toBeUndefined();
    });

    describe("count: 'failures'", () => {
      async function bootLogin() {
        const held = deferred();
        const arrivals = [];
        @Controller()
        class Login {
          @Post()
          @RateLimit({ name: 'login', limit: 5, window: '1m', block: '10m', count: 'failures' })
          async login(@Body() { password, hold }: any) {
            arrivals.push(password);
            if (hold) await held.promise;
            if (password !== 'right') throw new UnauthorizedException();
          }
        }
        const app = await boot(Login);
        const remaining = async () =>
          (await app.get(RateLimiter).peek('login', '127.0.0.1')).remaining;
        return { app, held, arrivals, remaining };
      }

      it('refunds successes, and blocks after the failures', async () => {
        const { app } = await bootLogin();
        const attempt = (count, password) =>
          statusesOf(app, count, 'POST', '/', { json: { password } });
        expect(await attempt(8, 'right')).toEqual(Array(8).fill(201));
        expect(await attempt(5, 'wrong')).toEqual(Array(5).fill(401));
        const blocked = await app.request('POST', '/', { json: { password: 'right' } });
        expect(blocked.status).toBe(429);
        expect(Number(blocked.headers['retry-after'])).toBeGreaterThan(590);
      });

      it('starts no block for six good logins at once', async () => {
        const { app, held, remaining } = await bootLogin();
        const json = { password: 'right', hold: true };
        const logins = Array.from({ length: 6 }, () => app.request('POST', '/', { json }));
        expect((await Promise.race(logins)).status).toBe(429);
        held.resolve();
        expect(countStatuses(await Promise.all(logins))).toEqual({ 201: 5, 429: 1 });
        await eventually(async () => expect(await remaining()).toBe(5));
        expect((await app.request('POST', '/', { json })).status).toBe(201);
      });

      it('keeps the charge of a client that hangs up', async () => {
        const { app, held, arrivals, remaining } = await bootLogin();
        const leave = new AbortController();
        const json = { password: 'right', hold: true };
        const login = app.request('POST', '/', { json, signal: leave.signal });
        await eventually(() => expect(arrivals).toHaveLength(1));
        leave.abort();
        await expect(login).rejects.toThrow('aborted');
        await app.request('POST', '/', { json: { password: 'right' } });
        held.resolve();
        await sleep(100);
        expect(await remaining()).toBe(4);
      });
    });
  });
});
