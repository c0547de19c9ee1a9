import { readFileSync } from 'node:fs';
import { afterEach, describe, expect, it } from '@jest/globals';
import { Injectable, Module, SetMetadata, VersioningType } from '@nestjs/common';
import { Reflector } from '@nestjs/core';
import { metrics } from '@opentelemetry/api';
import { DataPointType, MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import { ResilienceEvents } from 'nestjs-breakwater';
import { ResilienceOpenTelemetryModule } from 'nestjs-breakwater/opentelemetry';
import { ResiliencePrometheusModule } from 'nestjs-breakwater/prometheus';
import { Counter, register, Registry } from 'prom-client';
import { map } from 'rxjs';
import { ADAPTERS, type TestApp } from '../../support/app.js';
import { statusesOf } from '../../support/http-client.js';
import { bootShop, fillQueue, parseMetrics, Shop } from '../../support/observed-app.js';
import { RedisServer } from '../../support/redis-server.js';

const scrape = async (app: TestApp) => parseMetrics((await app.request('GET', '/metrics')).text);
const ALLOWED = 'breakwater_rate_limit_decisions_total{policy="products",outcome="allowed"}';

async function causeTrouble(app: TestApp) {
  await statusesOf(app, 5, 'GET', '/products', { headers: { 'x-api-key': 'secret-key' } });
  await app.request('POST', '/payments');
  await statusesOf(app, 2, 'POST', '/payments?fail');
}

describe.each(ADAPTERS)('Prometheus on %s', (adapter) => {
  it('counts what happened, with no client key', async () => {
    const app = await bootShop({ adapter, imports: [ResiliencePrometheusModule] });
    await causeTrouble(app);
    const finish = fillQueue(app.get(Shop));
    const { text, headers } = await app.request('GET', '/metrics');
    await finish();
    expect(headers['content-type']).toBe(Registry.PROMETHEUS_CONTENT_TYPE);
    expect(text).not.toMatch(/secret-key|127\.0\.0\.1/);
    expect(parseMetrics(text)).toMatchObject({
      [ALLOWED]: 2,
      'breakwater_rate_limit_decisions_total{policy="products",outcome="refused"}': 3,
      'breakwater_refusals_total{policy="products",code="rate_limited"}': 3,
      'breakwater_circuit_state{circuit="payments",state="open"}': 1,
      'breakwater_circuit_state{circuit="payments",state="closed"}': 0,
      'breakwater_circuit_transitions_total{circuit="payments",to="open"}': 1,
      'breakwater_circuit_calls_total{circuit="payments",outcome="failure"}': 2,
      'breakwater_circuit_calls_total{circuit="payments",outcome="short_circuited"}': 1,
      'breakwater_circuit_call_duration_seconds_bucket{circuit="payments",le="30"}': 3,
      'breakwater_circuit_call_duration_seconds_bucket{circuit="payments",le="+Inf"}': 3,
      'breakwater_circuit_call_duration_seconds_count{circuit="payments"}': 3,
      'breakwater_retries_total{policy="payment-retries"}': 1,
      'breakwater_job_failures_total{queue="exports",state="failed"}': 0,
      'breakwater_queue_depth{queue="exports"}': 2,
      'breakwater_queue_active_workers{queue="exports"}': 1,
      'breakwater_queue_calls_total{queue="exports",outcome="refused"}': 1,
    });
  });

  it("is untouched by the app's global limit, versions and interceptors", async () => {
    const app = await bootShop({
      adapter,
      resilience: { globalRateLimit: { limit: 0, window: '1m' } },
      imports: [ResiliencePrometheusModule],
      prepare: (app) =>
        app
          .enableVersioning({ type: VersioningType.URI, defaultVersion: '1' })
          .useGlobalInterceptors({
            intercept: (_context, next) => next.handle().pipe(map((data) => ({ data }))),
          }),
    });
    expect((await scrape(app)).breakwater_process_heap_used_bytes).toBeGreaterThan(1e6);
  });

  it("takes the app's own path, guard, decorators and registry", async () => {
    @Injectable()
    class Tokens {
      readonly scraper = 'Bearer scraper';
    }
    @Module({ providers: [Tokens], exports: [Tokens] })
    class TokensModule {}
    @Injectable()
    class TokenGuard {
      constructor(private readonly tokens: Tokens) {}
      canActivate(context) {
        return context.switchToHttp().getRequest().headers.authorization === this.tokens.scraper;
      }
    }
    const registry = new Registry();
    new Counter({ name: 'orders_total', help: 'Orders.', registers: [registry] }).inc(7);
    const module = ResiliencePrometheusModule.forRoot({
      path: '/ops/metrics',
      registry,
      guard: TokenGuard,
      imports: [TokensModule],
      decorators: [SetMetadata('public', true)],
    });
    const canActivate = (context) => new Reflector().get('public', context.getHandler());
    const prepare = (app) => app.useGlobalGuards({ canActivate });
    const app = await bootShop({ adapter, imports: [module], prepare });
    expect((await app.request('GET', '/metrics')).status).toBe(404);
    expect((await app.request('GET', '/ops/metrics')).status).toBe(403);
    const headers = { authorization: 'Bearer scraper' };
    const { text } = await app.request('GET', '/ops/metrics', { headers });
    expect(parseMetrics(text)).toMatchObject({ orders_total: 7, [ALLOWED]: 0 });
  });
});

it('keeps two apps in one process apart', async () => {
  const first = await bootShop({ imports: [ResiliencePrometheusModule] });
  const second = await bootShop({ imports: [ResiliencePrometheusModule] });
  await first.request('GET', '/products');
  expect([(await scrape(first))[ALLOWED], (await scrape(second))[ALLOWED]]).toEqual([1, 0]);
  expect(register.getMetricsAsArray()).toEqual([]);
});

it("lends the app's registry to one app at a time, in OpenMetrics too", async () => {
  const registry = new Registry<any>();
  registry.setContentType(Registry.OPENMETRICS_CONTENT_TYPE);
  const imports = [ResiliencePrometheusModule.forRoot({ registry, path: false })];
  const first = await bootShop({ imports });
  expect((await first.request('GET', '/metrics')).status).toBe(404);
  expect(parseMetrics(await registry.metrics())[ALLOWED]).toBe(0);
  await expect(bootShop({ imports })).rejects.toThrow('Give each application its own');
  await first.close();
  expect(registry.getMetricsAsArray()).toEqual([]);
});

it.each([
  [{ path: false }, 'needs a registry'],
  [{ path: false, registry: new Registry(), guard: class {} }, 'need a route'],
  [{ path: 'a b' }, 'path must be'],
  [{ registry: {} }, 'registry must be'],
  [{ guard: () => true }, 'guard must be'],
  [{ route: 'x' }, 'route is not an option'],
])('refuses the options %j', (options: any, cause) => {
  expect(() => ResiliencePrometheusModule.forRoot(options)).toThrow(cause);
});

describe('OpenTelemetry', () => {
  class OnDemandReader extends MetricReader {
    protected async onForceFlush() {}
    protected async onShutdown() {}
  }
  afterEach(() => metrics.disable());

  it.each(['global', 'given'])('gives a %s provider what Prometheus gets', async (kind) => {
    const reader = new OnDemandReader();
    const meterProvider = new MeterProvider({ readers: [reader] });
    if (kind === 'global') metrics.setGlobalMeterProvider(meterProvider);
    const module =
      kind === 'global'
        ? ResilienceOpenTelemetryModule
        : ResilienceOpenTelemetryModule.forRoot({ meterProvider });
    const app = await bootShop({ imports: [module, ResiliencePrometheusModule] });
    await causeTrouble(app);

    const { resourceMetrics, errors } = await reader.collect();
    const collected = {};
    const add = (name: string, attributes: object, value: unknown) => {
      const labels = Object.entries(attributes).map(([name, text]) => `${name}="${text}"`);
      collected[name + (labels.length > 0 ? `{${labels}}` : '')] = value;
    };
    for (const { descriptor, dataPoints, dataPointType } of resourceMetrics.scopeMetrics[0]
      .metrics) {
      const { name } = descriptor;
      expect(dataPointType === DataPointType.HISTOGRAM).toBe(name.includes('_duration_'));
      for (const { attributes, value } of dataPoints as any[]) {
        if (!value.buckets) {
          add(name, attributes, value);
          continue;
        }
        let total = 0;
        value.buckets.counts.forEach((count, index) => {
          const le = value.buckets.boundaries[index] ?? '+Inf';
          add(`${name}_bucket`, { ...attributes, le }, (total += count));
        });
        add(`${name}_sum`, attributes, value.sum);
        add(`${name}_count`, attributes, value.count);
      }
    }
    // A histogram has no series before its first call.
    const scraped = Object.entries(await scrape(app)).filter(
      ([series]) => !/_duration_.*database/.test(series),
    );
    const expected = scraped.map(([series, value]) => [
      series,
      /_process_|_event_loop_/.test(series) ? expect.any(Number) : expect.closeTo(value, 6),
    ]);
    expect(errors).toEqual([]);
    expect(collected[ALLOWED]).toBe(2);
    expect(collected).toEqual(Object.fromEntries(expected));
  });
});

describe('the shipped files', () => {
  it.each(['monitoring/alerts.yml', 'monitoring/grafana-dashboard.json'])(
    '%s names only metrics and labels that are exported',
    async (file) => {
      const redis = await RedisServer.start();
      const upstreams = { stock: { url: 'http://stock.invalid' } };
      const resilience = { redis: redis.url, prefix: 'm', upstreams };
      const app = await bootShop({ resilience, imports: [ResiliencePrometheusModule] });
      await causeTrouble(app);
      app.get(ResilienceEvents).failed('upkeep', new Error('Lost'));
      const exported = Object.keys(await scrape(app));
      await app.close();
      await redis.stop();

      const text = readFileSync(file, 'utf8').replaceAll('\\"', '"');
      const uses = [...text.matchAll(/\b((?:breakwater|process|nodejs)_\w+)(\{[^}]*\})?/g)];
      const unknown = uses.filter(([, name, selector = '']) => {
        const labels = selector.match(/\w+="[^"]*"/g) ?? [];
        return !exported.some(
          (series) => series.split('{')[0] === name && labels.every((one) => series.includes(one)),
        );
      });
      expect(uses.length).toBeGreaterThan(10);
      expect(unknown.map(([use]) => use)).toEqual([]);
    },
  );
});

it('has every metric in the manual, and no other', async () => {
  const app = await bootShop({ imports: [ResiliencePrometheusModule] });
  const { text } = await app.request('GET', '/metrics');
  const exported = text.match(/(?<=# TYPE breakwater_)\w+/g);
  const table = /\| Label [^]*?\n\n/.exec(readFileSync('docs/observability.md', 'utf8'))[0];
  expect(table.match(/(?<=`)[a-z]+_\w+/g).sort()).toEqual(exported.sort());
});
