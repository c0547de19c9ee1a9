import { once } from 'node:events';
import { describe, expect, it } from '@jest/globals';
import { ApolloDriver } from '@nestjs/apollo';
import {
  applyDecorators,
  BadRequestException,
  Controller,
  Get,
  Injectable,
  Query as QueryParams,
  UseGuards,
  UsePipes,
} from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  Args,
  Context,
  GraphQLModule,
  Parent,
  Query,
  ResolveField,
  Resolver,
  Subscription,
} from '@nestjs/graphql';
import {
  ClientProxyFactory,
  MessagePattern,
  Payload,
  RpcException,
  Transport,
} from '@nestjs/microservices';
import { WsAdapter } from '@nestjs/platform-ws';
import { MessageBody, SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { createClient } from 'graphql-ws';
import {
  Backpressure,
  CircuitBreaker,
  CircuitRegistry,
  RateLimit,
  RateLimiter,
  ResilienceModule,
  Retry,
} from 'nestjs-breakwater';
import { firstValueFrom } from 'rxjs';
import { io } from 'socket.io-client';
import WebSocket from 'ws';
import { ADAPTERS, bootApp } from '../../support/app.js';
import { freePort } from '../../support/free-port.js';

const seen = [];
const single = { limit: 1, window: '1m' };
const forwardedFor = (address: string) => ({ 'x-forwarded-for': address });

@Injectable()
class Billing {
  @CircuitBreaker({ name: 'payments' }) async charge() {}
}

describe('GraphQL', () => {
  const signIn = {
    canActivate(context) {
      const { req } = context.getArgByIndex(2);
      req.user = { id: req.headers.user };
      return true;
    },
  };

  @Resolver('Item')
  class Items {
    constructor(private readonly billing: Billing) {}

    @Query() @RateLimit(single) item() {
      return { id: 1 };
    }
    @Query() @RateLimit({ ...single, key: 'user' }) @UseGuards(signIn) mine(@Context() _context) {
      return 1;
    }
    @Query()
    @Backpressure({ key: (request) => seen.push(request.headers.tenant) })
    async queued() {
      return 1;
    }
    @Query() pay() {
      return this.billing.charge();
    }
    @ResolveField() @RateLimit({ limit: 0, window: '1m' }) price(@Parent() _item) {
      return 5;
    }
    @Subscription() @RateLimit(single) async *ticks() {
      yield { ticks: 1 };
    }
  }

  async function boot(globalRateLimit: any = { name: 'all', limit: 100, window: '1m' }) {
    const typeDefs = `type Item { id: Int, price: Int }
      type Query { item: Item, mine: Int, queued: Int, pay: Int }
      type Subscription { ticks: Int }`;
    const subscriptions = { 'graphql-ws': true };
    const app = await bootApp({
      imports: [GraphQLModule.forRoot({ driver: ApolloDriver, typeDefs, subscriptions })],
      providers: [Items, Billing],
      resilience: { trustProxy: 1, globalRateLimit },
    });
    const ask = async (query, headers = {}) =>
      (await app.request('POST', '/graphql', { json: { query }, headers })).body;
    return { app, ask };
  }

  const codes = (result) => (result.errors ?? []).map(({ extensions }) => extensions.code);

  it('charges each alias of a query, by address', async () => {
    const { ask } = await boot();
    const result = await ask('{ a: item { id } b: item { id } }');
    expect(result.data).toEqual({ a: { id: 1 }, b: null });
    expect(result.errors).toMatchObject([
      { extensions: { code: 'rate_limited', retryAfterSeconds: expect.any(Number) } },
    ]);
    expect(codes(await ask('{ item { id } }', forwardedFor('192.0.2.1')))).toEqual([]);
  });

  it.each([
    ['a global rule', undefined],
    ['no global rule', []],
  ])("gives the headers of a resolver's tighter rule, under %s", async (_, global) => {
    const { app } = await boot(global);
    const ask = async () =>
      (await app.request('POST', '/graphql', { json: { query: '{ item { id } }' } })).headers;
    const admitted = await ask();
    expect(admitted).toMatchObject({ 'x-ratelimit-limit': '1', 'x-ratelimit-remaining': '0' });
    expect(admitted.ratelimit.includes('"all";r=99')).toBe(global === undefined);
    expect(admitted['retry-after']).toBeUndefined();
    const refused = await ask();
    expect(refused['x-ratelimit-limit']).toBe('1');
    expect(refused.ratelimit).toMatch(new RegExp(`^"[^"]+";r=0;t=${refused['retry-after']}$`));
  });

  it("gives the request to the function options of a resolver's queue", async () => {
    const { ask } = await boot();
    expect(await ask('{ queued }', { tenant: 'acme' })).toEqual({ data: { queued: 1 } });
    expect(seen).toContain('acme');
  });

  it('sees the user that a guard sets', async () => {
    const { ask } = await boot();
    const results = [];
    for (const user of ['ann', 'ann', 'bob']) results.push(codes(await ask('{ mine }', { user })));
    expect(results).toEqual([[], ['rate_limited'], []]);
  });

  it("limits a field resolver, and passes on a provider's refusal", async () => {
    const { app, ask } = await boot();
    app.get(CircuitRegistry).get('payments').forceOpen();
    expect(codes(await ask('{ pay }'))).toEqual(['circuit_open']);
    const { errors } = await ask('{ item { price } }');
    expect(errors[0].extensions.originalError.error).toBe('rate_limited');
  });

  it('limits a subscription by address', async () => {
    const { app } = await boot();
    async function subscribe(address) {
      class Forwarded extends WebSocket {
        constructor(url, protocols) {
          super(url, protocols, { headers: forwardedFor(address) });
        }
      }
      const url = `${app.url.replace('http', 'ws')}/graphql`;
      const client = createClient({ url, webSocketImpl: Forwarded, retryAttempts: 0 });
      const first = await client.iterate({ query: 'subscription { ticks }' }).next();
      await client.dispose();
      return first.value;
    }
    expect(await subscribe('192.0.2.1')).toEqual({ data: { ticks: 1 } });
    expect(codes(await subscribe('192.0.2.1'))).toEqual(['rate_limited']);
    expect(await subscribe('192.0.2.2')).toEqual({ data: { ticks: 1 } });
  });
});

describe.each(ADAPTERS)('a gateway on %s', (adapter) => {
  @WebSocketGateway()
  class Chat {
    constructor(private readonly billing: Billing) {}

    @SubscribeMessage('say') @RateLimit(single) say() {
      return { event: 'done', data: 'said' };
    }
    @SubscribeMessage('free') free() {
      return { event: 'done', data: 'free' };
    }
    @SubscribeMessage('pay') pay() {
      return this.billing.charge();
    }
  }

  const clients = {
    'Socket.IO': async (url, headers) => {
      const socket = io(url, { extraHeaders: headers, reconnection: false, forceNew: true });
      return (event) =>
        new Promise((resolve) =>
          socket
            .offAny()
            .onAny((_name, data) => resolve(data))
            .emit(event),
        );
    },
    ws: async (url, headers) => {
      const socket = new WebSocket(url.replace('http', 'ws'), { headers });
      await once(socket, 'open');
      return async (event) => {
        socket.send(JSON.stringify({ event }));
        return JSON.parse((await once(socket, 'message'))[0]).data;
      };
    },
  };

  it.each(Object.keys(clients))('limits %s clients by address, where declared', async (library) => {
    const app = await bootApp({
      adapter,
      providers: [Chat, Billing],
      resilience: { trustProxy: 1, globalRateLimit: { limit: 0, window: '1m' } },
      prepare: (nest) => library === 'ws' && nest.useWebSocketAdapter(new WsAdapter(nest)),
    });
    app.get(CircuitRegistry).get('payments').forceOpen();
    const connect = (address) => clients[library](app.url, forwardedFor(address));
    const [ann, annAgain, bob] = await Promise.all(
      ['192.0.2.1', '192.0.2.1', '192.0.2.2'].map(connect),
    );
    expect(await ann('say')).toBe('said');
    expect(await annAgain('say')).toMatchObject({ error: 'rate_limited', limit: '1/1m' });
    expect(await bob('say')).toBe('said');
    expect(await ann('free')).toBe('free');
    expect(await ann('pay')).toMatchObject({ error: 'circuit_open' });
  });
});

it('sees the forwarded address of a ws gateway on a port of its own', async () => {
  const port = await freePort();
  @WebSocketGateway(port, { host: '127.0.0.1' } as object)
  class Chat {
    @SubscribeMessage('say') @RateLimit(single) say() {
      return { event: 'done' };
    }
  }
  await bootApp({
    providers: [Chat],
    resilience: { trustProxy: 1 },
    prepare: (nest) => nest.useWebSocketAdapter(new WsAdapter(nest)),
  });
  const events = [];
  for (const address of ['192.0.2.1', '192.0.2.2', '192.0.2.1']) {
    const socket = new WebSocket(`ws://127.0.0.1:${port}`, { headers: forwardedFor(address) });
    await once(socket, 'open');
    socket.send(JSON.stringify({ event: 'say' }));
    events.push(JSON.parse((await once(socket, 'message'))[0]).event);
    socket.terminate();
  }
  expect(events).toEqual(['done', 'done', 'exception']);
});

it("waits out another service's refusal that arrives through a ClientProxy", async () => {
  const options = { host: '127.0.0.1', port: await freePort() };
  const client = ClientProxyFactory.create({ transport: Transport.TCP, options });
  let sent = 0;
  @Controller()
  class Stock {
    @MessagePattern('count') @RateLimit({ limit: 1, window: '1s' }) count() {
      return 7;
    }
  }
  @Injectable()
  class Shop {
    @Retry({ attempts: 2 }) async count() {
      sent++;
      return firstValueFrom(client.send('count', {}));
    }
  }
  const prepare = (nest) => nest.connectMicroservice({ transport: Transport.TCP, options });
  const app = await bootApp({ controllers: [Stock], providers: [Shop], prepare });
  await app.app.startAllMicroservices();
  const shop = app.get(Shop);
  expect(await Promise.all([shop.count(), shop.count()])).toEqual([7, 7]);
  expect(sent).toBe(3);
  await client.close();
});

describe('a message handler', () => {
  @Controller()
  class Orders {
    constructor(private readonly billing: Billing) {}

    @MessagePattern('order') @RateLimit({ ...single, key: ({ shop }) => shop }) order() {
      return 'ordered';
    }
    @MessagePattern('verify')
    @RateLimit({ ...single, count: 'failures' })
    verify({ code }: any) {
      if (code !== 'right') throw new RpcException('wrong code');
      return 'verified';
    }
    @MessagePattern('pay') pay() {
      return this.billing.charge();
    }
  }
  const metadata = { controllers: [Orders], providers: [Billing] };
  const resilience = { globalRateLimit: { limit: 0, window: '1m' } };

  const starters = {
    'a microservice': (options) => {
      const module = {
        module: class {},
        imports: [ResilienceModule.forRoot(resilience)],
        ...metadata,
      };
      return NestFactory.createMicroservice(module, { ...options, logger: false }).then(
        async (app) => (await app.listen(), app),
      );
    },
    'a hybrid app': async (options) => {
      const prepare = (nest) => nest.connectMicroservice(options, { inheritAppConfig: true });
      const app = await bootApp({ ...metadata, resilience, prepare });
      await app.app.startAllMicroservices();
      return app;
    },
  };

  it.each(Object.keys(starters))('is limited in %s', async (kind) => {
    const options = { host: '127.0.0.1', port: await freePort() };
    const app = await starters[kind]({ transport: Transport.TCP, options });
    const client = ClientProxyFactory.create({ transport: Transport.TCP, options });
    const send = (pattern, data = {}) =>
      firstValueFrom(client.send(pattern, data)).catch((error) => error.error ?? error.message);
    try {
      app.get(CircuitRegistry).get('payments').forceOpen();
      expect(await send('order', { shop: 'a' })).toBe('ordered');
      expect(await send('order', { shop: 'a' })).toBe('rate_limited');
      expect(await send('order', { shop: 'b' })).toBe('ordered');
      expect(await send('pay')).toBe('circuit_open');
      const results = [];
      for (const code of ['right', 'right', 'guess', 'right'])
        results.push(await send('verify', { code }));
      expect(results).toEqual(['verified', 'verified', 'wrong code', 'rate_limited']);
    } finally {
      await client.close();
      await app.close();
    }
  });
});

describe.each([
  ["count: 'successes'", { count: 'successes' }, 1],
  ['actualCost', { cost: 3, actualCost: () => 2 }, 2],
  ['no refund', {}, 3],
])('under %s, a call that a guard or a pipe rejects', (_name, options: object, used) => {
  const sentences = ['forbidden', 'invalid', 'fine'];
  const guard = { canActivate: (context) => !isSaid(context.getArgs(), 'forbidden') };
  const isSaid = (args, word) =>
    args.some((arg) => arg?.word === word || arg?.query?.word === word);
  const pipe = {
    transform(value) {
      if (isSaid([value], 'invalid')) throw new BadRequestException();
      return value;
    },
  };
  const protect = applyDecorators(RateLimit('talk'), UseGuards(guard), UsePipes(pipe));
  const usedIn = async (app, key = '127.0.0.1') =>
    (await app.get(RateLimiter).peek('talk', key)).used;

  it('costs the same on a route, a resolver, a gateway and a message handler', async () => {
    @Controller()
    class Talk {
      @Get() @protect route(@QueryParams() _query: object) {}
      @MessagePattern('say') @protect message(@Payload() _data: object) {
        return 1;
      }
    }
    @Resolver()
    class Resolvers {
      @Query() @protect say(@Args() _args: object) {
        return 1;
      }
    }
    @WebSocketGateway()
    class Chat {
      @SubscribeMessage('say') @protect say(@MessageBody() _data: object) {
        return { event: 'done' };
      }
    }
    const tcp = {
      transport: Transport.TCP,
      options: { host: '127.0.0.1', port: await freePort() },
    };
    const typeDefs = 'type Query { say(word: String): Int }';
    const app = await bootApp({
      imports: [GraphQLModule.forRoot({ driver: ApolloDriver, typeDefs })],
      resilience: { rateLimits: { talk: { limit: 10, window: '1m', ...options } } },
      controllers: [Talk],
      providers: [Resolvers, Chat],
      prepare: (nest) => nest.useWebSocketAdapter(new WsAdapter(nest)).connectMicroservice(tcp),
    });
    await app.app.startAllMicroservices();
    const client = ClientProxyFactory.create(tcp as object);
    const socket = new WebSocket(app.url.replace('http', 'ws'));
    await once(socket, 'open');
    const senders = {
      route: (word) => app.request('GET', `/?word=${word}`),
      resolver: (word) =>
        app.request('POST', '/graphql', { json: { query: `{ say(word: "${word}") }` } }),
      gateway(word) {
        socket.send(JSON.stringify({ event: 'say', data: { word } }));
        return once(socket, 'message');
      },
      message: (word) => firstValueFrom(client.send('say', { word })).catch(() => undefined),
    };
    const costs = {};
    for (const [name, send] of Object.entries(senders)) {
      for (const word of sentences) await send(word);
      costs[name] = await usedIn(app, name === 'message' ? 'global' : undefined);
      await app.get(RateLimiter).reset('talk', '127.0.0.1');
    }
    socket.terminate();
    await client.close();
    expect(costs).toEqual({ route: used, resolver: used, gateway: used, message: used });
  });
});
