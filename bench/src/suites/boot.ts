import assert from 'node:assert/strict';
import { Controller, Get, type DynamicModule, type Type } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Backpressure, CircuitBreaker, RateLimit, ResilienceModule } from 'nestjs-breakwater';
import { compare, inRounds, type Row } from '../compare.js';
import { cpuNanoseconds } from '../limiter/measure.js';

const ROUTES_EACH = 10;

function controller(id: number, decorators: MethodDecorator[]): Type {
  const owner = Object.defineProperty(class {}, 'name', { value: `Controller${id}` });
  for (let route = 0; route < ROUTES_EACH; route++) {
    const key = `route${route}`;
    const plain = { value: async () => key, writable: true, configurable: true };
    const decorated = Reflect.decorate(
      [Get(`${key}/:id`), ...decorators],
      owner.prototype,
      key,
      plain,
    );
    Object.defineProperty(owner.prototype, key, decorated);
  }
  Controller(`c${id}`)(owner);
  return owner;
}

/** Microseconds of CPU for each route, from decorating the classes to the first answer. */
async function boot(routes: number, isProtected: boolean): Promise<number> {
  const imports: DynamicModule[] = isProtected ? [ResilienceModule.forRoot()] : [];
  const decorators = isProtected
    ? [RateLimit({ limit: 100, window: '1m' }), Backpressure(), CircuitBreaker()]
    : [];
  let close = async (): Promise<void> => undefined;
  const nanoseconds = await cpuNanoseconds(async () => {
    const controllers = Array.from({ length: routes / ROUTES_EACH }, (_, id) =>
      controller(id, decorators),
    );
    const app = await NestFactory.create(
      { module: class {}, imports, controllers },
      { logger: false, forceCloseConnections: true },
    );
    close = () => app.close();
    await app.listen(0, '127.0.0.1');
    const answer = await fetch(`${await app.getUrl()}/c0/route3/1`);
    assert.equal(await answer.text(), 'route3');
    assert.equal(answer.headers.has('ratelimit'), isProtected);
  });
  await close();
  return nanoseconds / 1000 / routes;
}

export default async function* (): AsyncIterable<Row> {
  const samples = await inRounds(
    {
      ours: () => boot(1000, true),
      'plain Nest': () => boot(1000, false),
      '10,000 routes': () => boot(10_000, true),
    },
    3,
  );
  const cheaper = { unit: 'µs of CPU a route', better: 'lower' } as const;
  const title = 'Boot, 1,000 routes with three decorators each';
  // No peer does this work, so the targets are our own: at most thrice plain Nest's cost, and flat.
  yield compare(samples, { ...cheaper, case: title, target: 0.33, peers: ['plain Nest'] });
  yield compare(samples, {
    ...cheaper,
    case: 'Boot, 10,000 such routes against 1,000',
    target: 0.7,
    ours: '10,000 routes',
    peers: ['ours'],
  });
}
