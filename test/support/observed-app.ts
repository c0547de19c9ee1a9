import { Controller, Get, Injectable, Post, Query } from '@nestjs/common';
import { Backpressure, CircuitBreaker, RateLimit, Retry } from 'nestjs-breakwater';
import { bootApp, type AppSetup } from './app.js';
import { deferred } from './wait.js';

@Injectable()
export class Shop {
  readonly exportsMayEnd = deferred();

  @Retry({ name: 'payment-retries', attempts: 2, backoff: { min: 1, max: 2 } })
  @CircuitBreaker({
    name: 'payments',
    consecutiveFailures: 2,
    volumeThreshold: 100,
    resetTimeout: '30s',
  })
  async pay(fails: boolean) {
    if (fails) throw new Error('The bank is away');
  }

  @CircuitBreaker({ name: 'database', critical: true })
  async load() {}

  @Backpressure({ name: 'exports', concurrency: 1, maxDepth: 2, maxWait: '1m' })
  async export() {
    await this.exportsMayEnd.promise;
  }
}

@Controller()
export class ShopController {
  constructor(private readonly shop: Shop) {}

  @Get('products')
  @RateLimit({ name: 'products', limit: 2, window: '1h', key: { header: 'x-api-key' } })
  products() {}

  @Post('payments')
  pay(@Query('fail') fail?: string) {
    return this.shop.pay(fail !== undefined);
  }
}

/** An app with one policy of each kind. */
export function bootShop(setup: AppSetup) {
  return bootApp({
    ...setup,
    controllers: [ShopController, ...(setup.controllers ?? [])],
    providers: [Shop, ...(setup.providers ?? [])],
  });
}

/** Leaves one export running and two waiting, and has one refused. Gives a way to end them. */
export function fillQueue(shop: Shop): () => Promise<unknown> {
  const calls = Promise.allSettled([1, 2, 3, 4].map(() => shop.export()));
  return () => {
    shop.exportsMayEnd.resolve();
    return calls;
  };
}

/** Prometheus's text format, by the whole name of each series. */
export function parseMetrics(text: string): Record<string, number> {
  const samples = [...text.matchAll(/^([^#\s].*) (\S+)$/gm)];
  return Object.fromEntries(samples.map(([, series, value]) => [series, Number(value)]));
}
