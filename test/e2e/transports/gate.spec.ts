import fastifyCookie from '@fastify/cookie';
import fastifyCors from '@fastify/cors';
import { describe, expect, it } from '@jest/globals';
import {
  All,
  Controller,
  Get,
  Head,
  Header,
  Module,
  Post,
  Res,
  UnauthorizedException,
  UseGuards,
  Version,
  VersioningType,
} from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { HealthCheck, HealthCheckService, TerminusModule } from '@nestjs/terminus';
import { Router } from 'express';
import fc from 'fast-check';
import {
  OperationalRoute,
  RateLimit,
  RateLimiter,
  RateLimitGuard,
  ResilienceModule,
  SkipRateLimit,
} from 'nestjs-breakwater';
import { ADAPTERS, bootApp } from '../../support/app.js';
import { send, statusesOf } from '../../support/http-client.js';
import { RawClient } from '../../support/raw-client.js';
import { routeWith } from '../../support/route-with.js';

const once = { limit: 1, window: '1m' };
const never = { limit: 0, window: '1m' };
const ORIGIN = { origin: 'https://shop.example' };

@Controller()
class Closed {
  @Post('upload') @RateLimit(never) upload() {}
}

describe('CORS on Express', () => {
  const boot = (options) =>
    bootApp({
      adapter: 'express',
      controllers: [routeWith(RateLimit(once))],
      prepare: (app) => app.enableCors(options),
    });
  const ask = async (app, method = 'GET', headers = {}) => {
    const answer = await app.request(method, '/', { headers: { ...ORIGIN, ...headers } });
    return [answer.status, answer.headers['access-control-allow-origin']];
  };

  it('asks an origin function once a request, whether admitted or refused', async () => {
    let asked = 0;
    const app = await boot({
      origin: (origin, allow) => {
        asked++;
        setImmediate(allow, null, origin);
      },
    });
    expect(await ask(app, 'OPTIONS', { 'access-control-request-method': 'GET' })).toEqual([
      204,
      ORIGIN.origin,
    ]);
    expect(await ask(app)).toEqual([200, ORIGIN.origin]);
    expect(await ask(app)).toEqual([429, ORIGIN.origin]);
    expect(asked).toBe(3);
  });

  it.each([
    ['passes', (_origin, allow) => allow(new UnauthorizedException())],
    [
      'throws',
      () => {
        throw new UnauthorizedException();
      },
    ],
  ])('gives the filters an error that an origin function %s', async (_how, origin) => {
    const app = await boot({ origin });
    expect(await statusesOf(app, 2, 'GET', '/', { headers: ORIGIN })).toEqual([401, 401]);
  });

  it("gives an options function Express's request", async () => {
    const app = await boot((request, use) => use(null, { origin: request.header('origin') }));
    expect(await ask(app)).toEqual([200, ORIGIN.origin]);
    expect(await ask(app)).toEqual([429, ORIGIN.origin]);
  });
});

describe.each(ADAPTERS)('on %s', (adapter) => {
  it.each([
    ['enableCors', (app) => app.enableCors()],
    [
      'a body parser and then enableCors',
      (app) => app.useBodyParser(adapter === 'express' ? 'json' : 'text/csv').enableCors(),
    ],
  ])('refuses before the body is sent, with CORS headers, after %s', async (_name, prepare) => {
    const app = await bootApp({ adapter, controllers: [Closed], prepare });
    const client = await RawClient.connect(app.url);
    client.sendHead('POST /upload', { ...ORIGIN, 'content-length': 5000 });
    const answer = await client.answer();
    expect(answer).toMatch(/^HTTP\/1.1 429/);
    expect(answer).toMatch(/access-control-allow-origin: \*/i);
    client.close();
  });

  it('stops reading an endless body once it has refused it', async () => {
    const app = await bootApp({ adapter, controllers: [Closed] });
    const client = await RawClient.connect(app.url, true);
    client.sendHead('POST /upload', { 'transfer-encoding': 'chunked' });
    expect(await client.sendChunksUntilClosed()).toBeLessThan(RawClient.MOST_BYTES);
    expect(await client.answer()).toMatch(/^HTTP\/1.1 429/);
  });

  it('gives a client that sends a large body its whole refusal, with CORS headers', async () => {
    const prepare = (nest) => nest.enableCors();
    const app = await bootApp({ adapter, controllers: [Closed], prepare });
    const body = Buffer.alloc(20_000_000);
    const answer = await fetch(`${app.url}/upload`, { method: 'POST', headers: ORIGIN, body });
    expect(await answer.json()).toMatchObject({ error: 'rate_limited' });
    expect(answer.headers.get('access-control-allow-origin')).toBe('*');
  });

  it('comes before Nest middleware, charges once, and keeps headers set by app.use', async () => {
    @Module({ controllers: [routeWith(RateLimit({ limit: 2, window: '1m' }))] })
    class Guarded {
      configure(consumer) {
        const auth = (request, _response, next) =>
          next(request.headers.authorization ? undefined : new UnauthorizedException());
        consumer.apply(auth).forRoutes('/');
      }
    }
    const cors = (_request, response, next) => {
      response.setHeader('access-control-allow-origin', '*');
      next();
    };
    const app = await bootApp({ adapter, imports: [Guarded], prepare: (nest) => nest.use(cors) });
    const signedIn = { headers: { authorization: 'ann' } };
    expect(await statusesOf(app, 1, 'GET', '/', signedIn)).toEqual([200]);
    expect(await statusesOf(app, 2, 'GET', '/')).toEqual([401, 429]);
    expect((await app.request('GET', '/')).headers['access-control-allow-origin']).toBe('*');
  });

  it('comes before Nest middleware in an app that NestFactory made', async () => {
    @Module({ imports: [ResilienceModule.forRoot()], controllers: [routeWith(RateLimit(once))] })
    class Guarded {
      configure(consumer) {
        consumer.apply((_request, _raw, next) => next(new UnauthorizedException())).forRoutes('/');
      }
    }
    const server = adapter === 'fastify' ? new FastifyAdapter() : new ExpressAdapter();
    const app = await NestFactory.create(Guarded, server, { logger: false });
    try {
      await app.listen(0, '127.0.0.1');
      expect(await statusesOf({ url: await app.getUrl() }, 2, 'GET', '/')).toEqual([401, 429]);
    } finally {
      await app.close();
    }
  });

  it.each(['/handler', '/middleware'])(
    'has its headers when %s writes the raw response',
    async (path) => {
      @Controller()
      @RateLimit(once)
      class Raw {
        @Get('handler') handler(@Res() response: any) {
          (response.raw ?? response).end();
        }
        @Get('middleware') middleware() {}
      }
      @Module({ controllers: [Raw] })
      class App {
        configure(consumer) {
          if (path === '/middleware') consumer.apply((_request, raw) => raw.end()).forRoutes(Raw);
        }
      }
      const app = await bootApp({ adapter, imports: [App] });
      expect((await app.request('GET', path)).headers['x-ratelimit-remaining']).toBe('0');
    },
  );

  it('never charges a CORS preflight', async () => {
    const app = await bootApp({ adapter, resilience: { globalRateLimit: once } });
    const headers = { ...ORIGIN, 'access-control-request-method': 'POST' };
    expect(await statusesOf(app, 3, 'OPTIONS', '/', { headers })).not.toContain(429);
    expect(await statusesOf(app, 2, 'OPTIONS', '/')).toEqual([404, 429]);
  });

  it.each([
    ['its own rule', [RateLimit({ limit: 2, window: '1m' })], {}],
    ['the global rule', [], { globalRateLimit: { limit: 2, window: '1m' } }],
  ])('charges a preflight that reaches a handler, under %s', async (_, decorators, resilience) => {
    const controllers = [routeWith(...decorators)];
    All()(controllers[0].prototype, 'read', { value: controllers[0].prototype.read });
    const app = await bootApp({ adapter, controllers, resilience });
    const headers = { ...ORIGIN, 'access-control-request-method': 'POST' };
    expect(await statusesOf(app, 3, 'OPTIONS', '/', { headers })).toEqual([200, 200, 429]);
  });

  it('boots a controller that names our guard in an app without the module', async () => {
    const controllers = [routeWith(UseGuards(RateLimitGuard), RateLimit(once))];
    const app = await bootApp({ adapter, controllers, resilience: false });
    expect(await statusesOf(app, 2, 'GET', '/')).toEqual([200, 200]);
  });

  it('covers unknown paths without spending a budget or failing on a missing user', async () => {
    const app = await bootApp({
      adapter,
      resilience: {
        globalRateLimit: [
          { name: 'budget', limit: 9, window: '1d', key: 'global' },
          { limit: (request) => request.user.quota, window: '1m' },
          { limit: 2, window: '1m', key: (request) => request.url },
        ],
      },
    });
    const statuses = [];
    for (const path of ['/a', '/b', '/c']) statuses.push((await app.request('GET', path)).status);
    expect(statuses).toEqual([404, 404, 429]);
    expect((await app.get(RateLimiter).peek('budget', 'any')).remaining).toBe(9);
  });

  it('exempts health routes from globalRateLimit, but not a route that only looks like one', async () => {
    @Controller()
    class Probes {
      constructor(private readonly health: HealthCheckService) {}
      @Get('a') @HealthCheck() a() {
        return this.health.check([]);
      }
      @Get('b') @HealthCheck({ swaggerDocumentation: false }) b() {}
      @Get('c') @OperationalRoute() c() {}
      @Get('unmarked') unmarked() {
        return this.health.check([]);
      }
      @Get('version') version() {}
    }
    @Controller('live')
    class Live {
      @Get('scores') @Header('Cache-Control', 'no-cache, no-store, must-revalidate') scores() {}
    }
    const app = await bootApp({
      adapter,
      imports: [TerminusModule],
      controllers: [Probes, Live],
      resilience: { globalRateLimit: never },
    });
    const paths = ['/a', '/b', '/c', '/unmarked', '/version', '/live/scores'];
    const answers = await Promise.all(paths.map((to) => app.request('GET', to)));
    expect(answers.map(({ status }) => status)).toEqual([200, 200, 200, 429, 429, 429]);
  });

  it('holds limits and skips on a controller that has bound its own methods', async () => {
    @Controller()
    class Bound {
      constructor() {
        for (const key of ['early', 'late', 'free']) this[key] = this[key].bind(this);
      }
      @Get('early') @RateLimit(once) early() {}
      @Get('late') @RateLimit({ ...once, key: 'user' }) late() {}
      @Get('free') @SkipRateLimit() free() {}
    }
    const resilience = { globalRateLimit: { limit: 2, window: '1m' } };
    const app = await bootApp({ adapter, controllers: [Bound], resilience });
    expect(await statusesOf(app, 2, 'GET', '/early', { from: '127.0.0.2' })).toEqual([200, 429]);
    expect(await statusesOf(app, 2, 'GET', '/late', { from: '127.0.0.3' })).toEqual([200, 429]);
    expect(await statusesOf(app, 3, 'GET', '/free')).toEqual([200, 200, 200]);
  });

  it("holds a limit, ahead of the app's guards, when the gate cannot see the route", async () => {
    const app = await bootApp({
      adapter,
      controllers: [Closed],
      prepare(nest) {
        nest.useGlobalGuards({ canActivate: () => false });
        const server = nest.getHttpAdapter().getInstance();
        if (adapter === 'fastify') server.addHook('onRoute', (route) => void delete route.config);
        else server.post = (path, handle) => server.use(Router().post(path, handle));
      },
    });
    expect((await app.request('POST', '/upload')).status).toBe(429);
  });

  it('gives each subclass of one controller its own rules', async () => {
    class Base {
      @Get('open') open() {
        return 'open';
      }
      @Get(':id') @RateLimit(once) item() {
        return 'item';
      }
    }
    @Controller('cats')
    class Cats extends Base {}
    @Controller('dogs')
    @RateLimit({ limit: 2, window: '1m' })
    class Dogs extends Base {}
    const app = await bootApp({ adapter, controllers: [Cats, Dogs] });
    expect(await statusesOf(app, 2, 'GET', '/cats/1')).toEqual([200, 429]);
    expect(await statusesOf(app, 2, 'GET', '/dogs/1')).toEqual([200, 429]);
    expect(await statusesOf(app, 3, 'GET', '/cats/open')).toEqual([200, 200, 200]);
    expect(await statusesOf(app, 3, 'GET', '/dogs/open')).toEqual([200, 200, 429]);
  });

  it.each([
    { type: VersioningType.URI },
    { type: VersioningType.HEADER, header: 'x-version', defaultVersion: '1' },
    { type: VersioningType.MEDIA_TYPE, key: 'v=' },
    { type: VersioningType.CUSTOM, extractor: (request) => request.headers['x-version'] ?? '' },
  ])('agrees with the router on any request, under versioning type $type', async (versioning) => {
    const reached = [];
    const gated = [];
    let hasPassedGate = false;
    // An early rule that tells which route the gate took the request for, and if it missed one.
    const watched = (name: string) => {
      const key = () => void gated.push(hasPassedGate ? `${name}, but late` : name);
      return RateLimit({ name, limit: 1e6, window: '1m', early: true, key });
    };

    @Controller('x')
    class Items {
      @Get('open') open() {
        reached.push('unlimited');
      }
      @Head('head') @watched('head') head() {
        reached.push('head');
      }
      @Get(':id') @watched('item') item() {
        reached.push('item');
      }
      @Post(':id') @Version('1') @watched('one') one() {
        reached.push('one');
      }
      @Post(':id') @Version(['2', '3']) @watched('two') two() {
        reached.push('two');
      }
    }
    @Controller({ path: 'hosted', host: ':tenant.shop.example' })
    class Hosted {
      @All([':id', '']) @watched('hosted') any() {
        reached.push('hosted');
      }
    }
    @Controller()
    class Rest {
      @Get(':first/last') @watched('last') last() {
        reached.push('last');
      }
    }
    @Module({ controllers: [Items, Hosted, Rest] })
    class Shop {}
    const app = await bootApp({
      adapter,
      imports: [Shop],
      prepare: (nest) =>
        nest
          .setGlobalPrefix('api')
          .enableVersioning(versioning as any)
          .useGlobalGuards({ canActivate: () => (hasPassedGate = true) }),
    });

    const request = fc.record({
      method: fc.constantFrom('GET', 'GET', 'HEAD', 'POST', 'POST', 'DELETE', 'OPTIONS'),
      start: fc.constantFrom('/api', '/api', '/API', '/api/v1', '/api/v2', 'http://localhost/api'),
      first: fc.constantFrom('/x', '/x', '/X', '/%78', '/hosted', '/other'),
      second: fc.constantFrom('/open', '/OPEN', '/%6Fpen', '/7', '/head', '/last', '/%zz', ''),
      end: fc.constantFrom('', '', '/', '?a=/b', '#c', ';d'),
      host: fc.constantFrom('a.shop.example', 'A.SHOP.example:80', 'other.example'),
      version: fc.constantFrom('1', '1', '2', '3', '4'),
    });
    const limitedRoutesReached = new Set();
    await fc.assert(
      fc.asyncProperty(request, async ({ method, start, first, second, end, host, version }) => {
        reached.length = gated.length = 0;
        hasPassedGate = false;
        const headers = { host, 'x-version': version, accept: `application/json;v=${version}` };
        await app.request(method, start + first + second + end, { headers });
        const limited = reached.filter((name) => name !== 'unlimited');
        // Fastify routes an empty parameter, and Nest then answers 404: a charge with no handler.
        if (reached.length > 0 || adapter === 'express') expect(gated).toEqual(limited);
        for (const name of limited) limitedRoutesReached.add(name);
      }),
      { seed: 7, numRuns: 500 },
    );
    expect(limitedRoutesReached.size).toBeGreaterThanOrEqual(4);
  });
});

it('charges the route that is really reached when Express middleware rewrites the path', async () => {
  @Controller()
  class Routes {
    @Get('old') @RateLimit({ name: 'old', ...once }) old() {}
    @Get('new') @RateLimit({ limit: 2, window: '1m' }) current() {}
  }
  @Module({ controllers: [Routes] })
  class Rewriting {
    configure(consumer) {
      const rewrite = (request, _response, next) => {
        request.url = '/new';
        next();
      };
      consumer.apply(rewrite).forRoutes(Routes);
    }
  }
  const app = await bootApp({ imports: [Rewriting] });
  expect(await statusesOf(app, 3, 'GET', '/old')).toEqual([200, 200, 429]);
  expect((await app.get(RateLimiter).peek('old', '127.0.0.1')).remaining).toBe(1);
});

it("keeps Fastify's CORS and cookie plugins ahead of a gate that precedes Nest middleware", async () => {
  const key = (request) => request.cookies.cart;
  const controllers = [routeWith(RateLimit({ ...once, key, early: true }))];
  @Module({ imports: [ResilienceModule.forRoot()], controllers })
  class Logged {
    configure(consumer) {
      consumer.apply((_request, _raw, next) => next()).forRoutes('/');
    }
  }
  const app: any = await NestFactory.create(Logged, new FastifyAdapter(), { logger: false });
  try {
    for (const plugin of [fastifyCors, fastifyCookie]) await app.register(plugin);
    await app.listen(0, '127.0.0.1');
    const answers = [];
    for (const cookie of ['cart=a', 'cart=b', 'cart=a']) {
      answers.push(await send(await app.getUrl(), 'GET', '/', { headers: { ...ORIGIN, cookie } }));
    }
    expect(answers.map(({ status }) => status)).toEqual([200, 200, 429]);
    expect(answers[2].headers['access-control-allow-origin']).toBe('*');
  } finally {
    await app.close();
  }
});
