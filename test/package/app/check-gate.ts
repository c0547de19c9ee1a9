import assert from 'node:assert/strict';
import type { ServerResponse } from 'node:http';
import { Controller, Module, Post, type MiddlewareConsumer } from '@nestjs/common';
import { RateLimit, ResilienceModule } from 'nestjs-breakwater';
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

  @Module({ controllers: [Orders] })
  class OrdersModule {
    configure(consumer: MiddlewareConsumer) {
      const refuse = (_request: unknown, response: ServerResponse) => response.writeHead(401).end();
      if (signsIn) consumer.apply(refuse).forRoutes(Orders);
    }
  }

  // A flood skips Express's CORS middleware. On Fastify, Nest runs CORS first, but it skips `onSend`.
  const isFastify = process.env.ADAPTER === 'fastify';
  let seenByApp = 0;
  const origin = (_origin: unknown, answer: (error: null, isAllowed: boolean) => void) => {
    if (!isFastify) seenByApp++;
    answer(null, true);
  };
  const app = await createApp({ imports: [ResilienceModule.forRoot(), OrdersModule] }, { origin });
  const server = app.getHttpAdapter().getInstance();
  if (isFastify) server.addHook('onSend', async () => void seenByApp++);
  await app.listen(0, '127.0.0.1');
  const call = clientOf(await app.getUrl());
  let sent = 0;
  const order = () => call(`POST /orders/${++sent}`, { origin: ORIGIN }, BODY);

  assert.equal((await order()).status, signsIn ? 401 : 201);
  const giveUpAt = Date.now() + 15_000;
  while (sent - seenByApp < 50) {
    assert.ok(Date.now() < giveUpAt, 'a flood of new URLs still reaches the app');
    for (const { status, allowedOrigin } of await Promise.all(Array.from({ length: 10 }, order))) {
      assert.deepEqual([status, allowedOrigin], [429, ORIGIN]);
    }
  }
  await app.close();
}
