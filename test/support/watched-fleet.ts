import { afterEach, expect } from '@jest/globals';
import { Controller, Get, Injectable, UnauthorizedException } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { Backpressure, CircuitBreaker, RateLimit } from 'nestjs-breakwater';
import { ResilienceDashboardModule, type DashboardOptions } from 'nestjs-breakwater/dashboard';
import { ResilienceHealthModule } from 'nestjs-breakwater/health';
import type { AppSetup, TestApp } from './app.js';
import { bootShop } from './observed-app.js';
import { RedisServer } from './redis-server.js';
import { TcpProxy } from './tcp-proxy.js';
import { deferred, eventually } from './wait.js';

export const OPERATOR = { authorization: `Basic ${btoa('on-call:secret')}` };

export const basicGuard = {
  canActivate(context) {
    const http = context.switchToHttp();
    if (http.getRequest().headers.authorization === OPERATOR.authorization) return true;
    http.getResponse().header('www-authenticate', 'Basic');
    throw new UnauthorizedException();
  },
};

@Injectable()
export class Office {
  readonly printerMayGoOn = deferred();
  mailError: string | undefined = 'The mail server is away';
  readonly mailed: string[] = [];

  /** It never opens, so only its failures can show that something is wrong. */
  @CircuitBreaker({
    name: 'bank',
    volumeThreshold: 1000,
    consecutiveFailures: 1000,
    timeout: '200ms',
  })
  async charge(outcome: 'ok' | 'fail' | 'hang') {
    if (outcome === 'fail') throw new Error('The bank is away');
    if (outcome === 'hang') await deferred().promise;
  }

  @Backpressure({ name: 'printer', concurrency: 1, maxDepth: 100, maxWait: '1m' })
  async print() {
    await this.printerMayGoOn.promise;
  }

  @Backpressure({ name: 'mail', respond: 'accepted', durable: false })
  async mail(to: string) {
    if (this.mailError) throw new Error(this.mailError);
    this.mailed.push(to);
  }
}

@Controller()
export class OfficeController {
  @Get('search')
  @RateLimit({ name: 'search', limit: 2, window: '1h' })
  search() {}

  @Get('account')
  @RateLimit({ name: 'account', limit: 0, window: '1h', key: 'user' })
  account() {}
}

/** An app with a dashboard, which takes its user from the header `x-user`. */
export async function bootWatched(
  dashboard: DashboardOptions = { guard: basicGuard, actions: true },
  setup: AppSetup = {},
) {
  const identify = {
    canActivate(context) {
      const request = context.switchToHttp().getRequest();
      if (request.headers['x-user']) request.user = { id: request.headers['x-user'] };
      return true;
    },
  };
  const app = await bootShop({
    ...setup,
    imports: [ResilienceDashboardModule.forRoot(dashboard), ResilienceHealthModule],
    controllers: [OfficeController, ...(setup.controllers ?? [])],
    providers: [Office, { provide: APP_GUARD, useValue: identify }, ...(setup.providers ?? [])],
  });
  return {
    ...app,
    office: app.get(Office),
    view: (query = '') => viewOf(app, query),
    act: (json: unknown, headers = {}) =>
      app.request('POST', '/dashboard', { json, headers: { ...OPERATOR, ...headers } }),
  };
}

async function viewOf(app: TestApp, query: string) {
  const headers = { ...OPERATOR, accept: 'application/json' };
  const { text } = await app.request('GET', `/dashboard${query}`, { headers });
  expect(text).not.toMatch(/NaN|undefined|Infinity|\[object/);
  const view = JSON.parse(text.replaceAll('\u00a0', ' '));
  const rows = view.panels.flatMap(({ rows }) => rows);
  return {
    ...view,
    text,
    rows,
    problems: view.findings.map(({ text }) => text),
    row: (key: string) => rows.find((row) => row.key === key),
    panel: (title: string) => view.panels.find((panel) => panel.title === title),
  };
}

const stoppers: (() => Promise<unknown>)[] = [];
afterEach(async () => {
  for (const stop of stoppers.splice(0).reverse()) await stop();
});

/** Three instances on one Redis. The last reaches it through `proxy`. */
export async function bootFleet(setup: AppSetup = {}, first = setup) {
  const redis = await RedisServer.start();
  const proxy = await TcpProxy.start(redis.port);
  stoppers.push(
    () => redis.stop(),
    () => proxy.stop(),
  );
  const apps: Awaited<ReturnType<typeof bootWatched>>[] = [];
  for (const { url } of [redis, redis, proxy]) {
    const resilience = { redis: url, prefix: 'watched', ...setup.resilience };
    apps.push(await bootWatched(undefined, { ...(apps.length === 0 ? first : setup), resilience }));
  }
  await eventually(async () => expect((await apps[0].view()).scope).toBe('3 instances'));
  return { redis, proxy, apps };
}
