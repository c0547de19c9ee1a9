import { Body, Controller, Injectable, Post } from '@nestjs/common';
import { describe, expect, it } from '@jest/globals';
import {
  Backpressure,
  CallSignal,
  CircuitBreaker,
  QueueRegistry,
  RateLimit,
  RateLimiter,
  Retry,
} from 'nestjs-breakwater';
import { ADAPTERS, bootApp } from '../../support/app.js';
import { newGates, openGatesAfterEach } from '../../support/queue-app.js';
import { useStores } from '../../support/stores.js';
import { eventually } from '../../support/wait.js';

/** A metered chat route for each tenant, in front of a provider that streams. */
async function bootChat(adapter, options) {
  const gates = newGates();

  @Injectable()
  class Assistant {
    @RateLimit({ name: 'provider', limit: 500, window: '1m', wait: '30s' })
    @Backpressure({ name: 'provider', concurrency: 2, shared: true })
    @Retry()
    @CircuitBreaker('provider')
    async *complete(prompt: string, @CallSignal() signal?: AbortSignal) {
      yield 'Hello';
      signal.addEventListener('abort', () => gates.fail(prompt, signal.reason));
      yield await gates.pass(prompt, signal);
    }
  }

  @Controller()
  class Chat {
    constructor(private readonly assistant: Assistant) {}

    @Post('chat')
    @RateLimit({
      name: 'tokens',
      key: 'user',
      limit: async () => 10_000,
      window: { calendar: 'month' },
      cost: 500,
      actualCost: (reply: any) => reply.tokens,
    })
    @Backpressure({
      name: 'streams',
      key: (request: any) => request.user.tenant,
      concurrency: async () => 1,
      maxDepth: 0,
      shared: true,
    })
    async chat(@Body('prompt') prompt: string, @CallSignal() signal: AbortSignal) {
      let tokens = 0;
      for await (const word of this.assistant.complete(prompt, signal)) tokens += Number(!!word);
      return { tokens };
    }
  }

  const app = await bootApp({
    adapter,
    controllers: [Chat],
    providers: [Assistant],
    resilience: { circuits: { provider: {} }, ...options },
    prepare: (nest) =>
      nest.useGlobalGuards({
        canActivate(context) {
          const request = context.switchToHttp().getRequest();
          const tenant = request.headers['x-tenant'];
          return !!(request.user = { id: tenant, tenant });
        },
      }),
  });
  return {
    gates,
    chat: (tenant: string, prompt: string, signal?: AbortSignal) =>
      app.request('POST', '/chat', { headers: { 'x-tenant': tenant }, json: { prompt }, signal }),
    used: async (user: string) =>
      (await app.get(RateLimiter).peek('tokens', user, { limit: 10_000 })).used,
    untilStats: (name: string, expected: Record<string, unknown>) =>
      eventually(async () =>
        expect(await app.get(QueueRegistry).get(name).stats()).toMatchObject(expected),
      ),
  };
}

describe.each(useStores())('a streaming provider behind tenants, in $name', ({ options }) => {
  openGatesAfterEach();

  it.each(ADAPTERS)('holds both limits, and frees what a client leaves, on %s', async (adapter) => {
    const { chat, gates, used, untilStats } = await bootChat(adapter, options());
    const leaver = new AbortController();
    const left = chat('a', 'one', leaver.signal).catch(() => 'left');
    const answers = [chat('b', 'two')];
    await gates.untilStarted('one', 'two');
    expect((await chat('b', 'refused')).status).toBe(503);
    answers.push(chat('c', 'three'));
    await untilStats('provider', { running: 2, depth: 1 });

    leaver.abort();
    expect(await left).toBe('left');
    await gates.untilStarted('three');
    gates.openAll();
    for (const { body } of await Promise.all(answers)) expect(body).toEqual({ tokens: 2 });
    await untilStats('provider', { running: 0, depth: 0, completed: 2, cancelled: 1 });
    await untilStats('streams', { running: 0, keys: 0, refused: 1 });
    await eventually(async () =>
      expect([await used('a'), await used('b'), await used('c')]).toEqual([500, 2, 2]),
    );
  });
});
