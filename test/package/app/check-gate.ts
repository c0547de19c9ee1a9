import assert from 'node:assert/strict';
import { once } from 'node:events';
import { get, type ServerResponse } from 'node:http';
import { Controller, Module, Post, Sse, type MiddlewareConsumer } from '@nestjs/common';
import { Backpressure, RateLimit, ResilienceModule } from 'nestjs-breakwater';
import { concat, NEVER, of } from 'rxjs';
import { clientOf, createApp } from './check-shop.js';

const ORIGIN = 'https://shop.example';
const BODY = 'x'.repeat(50_000);

/** The gate's place among hooks and middleware, and the flood path, lean on each adapter's insides. */
export async function checkGate({ signsIn }: { signsIn: boolean }): Promise<void> {
  @Controller('orders')
  class Orders {
    @Post(':id')
    @RateLimit({ limit: 1, window: '1h' })
    order() {}
  }

  @Controller('feed')
  class Feed {
    @Sse()
    @Backpressure({ concurrency: 1, maxWait: '20ms' })
    feed() {
      return concat(of({ data: 'open' }), NEVER);
    }
  }

  @Module({ controllers: [Orders, Feed] })
  class OrdersModule {
    configure(consumer: MiddlewareConsumer) {
      const refuse = (_request: unknown, response: ServerResponse) => response.writeHead(401).end();
      if (signsIn) consumer.apply(refuse).forRoutes(Orders);
    }
  }

  // A repeat is answered before CORS is asked.
  let seenByApp = 0;
  const origin = (_origin: unknown, answer: (error: null, isAllowed: boolean) => void) => {
    seenByApp++;
    answer(null, true);
  };
  const app = await createApp({ imports: [ResilienceModule.forRoot(), OrdersModule] }, { origin });
  await app.listen(0, '127.0.0.1');
  const call = clientOf(await app.getUrl());
  let sent = 0;
  const order = () => {
    sent++;
    return call('POST /orders/1', { origin: ORIGIN }, BODY);
  };

  assert.equal((await order()).status, signsIn ? 401 : 201);
  const giveUpAt = Date.now() + 15_000;
  while (sent - seenByApp < 50) {
    assert.ok(Date.now() < giveUpAt, 'a flood still reaches the app');
    for (const { status, allowedOrigin } of await Promise.all(Array.from({ length: 10 }, order))) {
      assert.deepEqual([status, allowedOrigin], [429, ORIGIN]);
    }
  }

  // Versions of Nest differ in how soon they answer an event stream with 200.
  const [first] = await once(get(`${await app.getUrl()}/feed`), 'response');
  assert.deepEqual([first.statusCode, (await call('GET /feed')).status], [200, 503]);
  first.destroy();
  await app.close();
}
