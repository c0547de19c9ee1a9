import { request } from 'node:http';
import { describe, expect, it, jest } from '@jest/globals';
import {
  BadRequestException,
  Controller,
  Get,
  Injectable,
  Post,
  Query,
  Res,
  Sse,
} from '@nestjs/common';
import {
  Backpressure,
  CallSignal,
  CircuitBreaker,
  Deadline,
  Priority,
  RateLimit,
  RateLimiter,
  reportCost,
  ResilienceEvents,
} from 'nestjs-breakwater';
import { ManualClock, ResilienceTestingModule } from 'nestjs-breakwater/testing';
import { concat, NEVER, of } from 'rxjs';
import { ADAPTERS, bootApp } from '../../support/app.js';
import { useStores } from '../../support/stores.js';
import { deferred, eventually, sleep } from '../../support/wait.js';

const stores = useStores();
const rateLimits = {
  tokens: { limit: 10_000, window: { calendar: 'month' }, key: 'global' },
} as const;
const metered = (cost: number) =>
  RateLimit({ name: 'tokens', cost, actualCost: (last) => (last.data ?? JSON.parse(last)).tokens });
const never = new Promise(() => {});
let gate = deferred();
let hasBegun = deferred();

@Injectable()
class Model {
  async answer(tokens: number) {
    await sleep(1);
    reportCost('tokens', tokens);
  }
}

@Controller()
class Routes {
  constructor(private readonly model: Model) {}

  @Sse('events') @metered(10) events() {
    return concat(of({ data: { tokens: 1 } }, { data: { tokens: 800 } }), NEVER);
  }

  @Sse('queued-events') @metered(4000) @Backpressure({ concurrency: 5 }) queuedEvents() {
    return concat(of({ data: { tokens: 5 } }), NEVER);
  }

  @Sse('pings') @metered(70) pings() {
    return concat(of({ data: { ping: true } }), NEVER);
  }

  @Get('lines') @metered(4000) async *lines(@Query('fails') fails) {
    for (;;) {
      yield '{"tokens":5}';
      await sleep(10);
      if (fails) throw new Error('down');
    }
  }

  @Post('hangs') @metered(2000) @CircuitBreaker({ timeout: 20 }) async hangs() {
    await never;
  }

  @Post('fails') @metered(2000) async fails(@Query('how') how) {
    if (how === 'reported') await this.model.answer(30);
    throw how === 'rejected' ? new BadRequestException() : new Error('down');
  }

  @Get('slow') @metered(60) async slow(@CallSignal() signal: AbortSignal) {
    hasBegun.resolve();
    await sleep(60_000, undefined, { signal });
  }

  @Get('late') @metered(500) @Deadline(100) async late() {
    await never;
  }

  @Post('reports') @metered(100) async reports() {
    await this.model.answer(900);
    await this.model.answer(40);
    return { data: { tokens: 1 } };
  }

  @Post('by-hand') @RateLimit({ name: 'tokens', cost: 100 }) async byHand(@Res() response) {
    (response.raw ?? response).write('a');
    reportCost('tokens', 7);
    await gate.promise;
    reportCost('tokens', 8.2);
  }

  @Post('estimated') @RateLimit({ name: 'tokens', cost: 100 }) async estimated(
    @Query('fails') fails,
  ) {
    if (fails) throw new Error('down');
    await this.model.answer(3);
  }
}

describe.each(ADAPTERS.flatMap((adapter) => stores.map((store) => ({ adapter, ...store }))))(
  'a metered route on $adapter, in $name',
  ({ adapter, options }) => {
    async function boot() {
      [gate, hasBegun] = [deferred(), deferred()];
      const resilience = { ...options(), rateLimits, trustCallers: () => true };
      const app = await bootApp({ adapter, controllers: [Routes], providers: [Model], resilience });
      const failures = [];
      app
        .get(ResilienceEvents)
        .ofType('failure')
        .subscribe((event) => failures.push(event));
      const isCharged = (used: number) =>
        eventually(async () => {
          expect(await app.get(RateLimiter).peek('tokens', 'global')).toMatchObject({ used });
        }, 3000);
      const hangUpAt = (text: string, method: string, path: string) =>
        new Promise<void>((resolve) => {
          const call = request(app.url + path, { method, agent: false }, (response) => {
            response.on('error', () => undefined);
            response.on(
              'data',
              (chunk) => `${chunk}`.includes(text) && resolve(void call.destroy()),
            );
          });
          call.on('error', () => undefined).end();
        });
      return { ...app, failures, isCharged, hangUpAt };
    }

    it('is charged what a stream had delivered when it was cut off, or else its estimate', async () => {
      const { hangUpAt, isCharged, request, failures } = await boot();
      await hangUpAt('800', 'GET', '/events');
      await isCharged(800);
      await hangUpAt('5', 'GET', '/queued-events');
      await isCharged(805);
      await hangUpAt('5', 'GET', '/lines');
      await isCharged(810);
      await request('GET', '/lines?fails=1').catch(() => undefined);
      await isCharged(815);
      await hangUpAt('ping', 'GET', '/pings');
      await sleep(50);
      await isCharged(885);
      expect(failures).toEqual([]);
    });

    it("is charged nothing for the server's failures, but its estimate for the client's", async () => {
      const { request, isCharged } = await boot();
      for (let call = 0; call < 5; call++)
        expect((await request('POST', '/hangs')).status).toBe(504);
      expect((await request('POST', '/fails')).status).toBe(500);
      await isCharged(0);
      expect((await request('POST', '/fails?how=rejected')).status).toBe(400);
      const leave = new AbortController();
      const slow = request('GET', '/slow', { signal: leave.signal }).catch(() => undefined);
      await hasBegun.promise;
      leave.abort();
      await slow;
      await sleep(50);
      await isCharged(2060);
    });

    it("is charged nothing for the app's own deadline, but its estimate for the caller's", async () => {
      const { request, isCharged } = await boot();
      expect((await request('GET', '/late')).status).toBe(504);
      await isCharged(0);
      const headers = { 'breakwater-context': 'left=50' };
      expect((await request('GET', '/late', { headers })).status).toBe(504);
      await isCharged(500);
    });

    it('is charged the last total reported, over actualCost and a refund', async () => {
      const { request, isCharged } = await boot();
      expect((await request('POST', '/reports')).headers.ratelimit).toContain('r=9960');
      await isCharged(40);
      await request('POST', '/fails?how=reported');
      await isCharged(70);
    });

    it('is charged what its work reports after the client has left', async () => {
      const { hangUpAt, isCharged } = await boot();
      await hangUpAt('a', 'POST', '/by-hand');
      await isCharged(7);
      gate.resolve();
      await isCharged(9);
    });

    it('needs no actualCost to report, and is then refunded for a failure', async () => {
      const { request, isCharged } = await boot();
      await request('POST', '/estimated');
      await request('POST', '/estimated?fails=1');
      await isCharged(3);
    });
  },
);

describe.each(stores)('a metered method in $name', ({ name, options }) => {
  @Injectable()
  class Service {
    @RateLimit({ name: 'tokens', cost: 10 })
    async *stream() {
      for (let tokens = 100; ; tokens += 100) {
        reportCost('tokens', tokens);
        yield tokens;
      }
    }

    @RateLimit({ name: 'tokens', cost: 50 })
    async outer() {
      await this.inner();
      await gate.promise;
    }

    @RateLimit({ name: 'calls', limit: 99, window: '1d', cost: 1 })
    @Backpressure({ concurrency: 1 })
    async inner() {
      reportCost('tokens', 20);
      reportCost('calls', 2);
    }

    @RateLimit({
      name: 'provider',
      limit: 99,
      window: '1m',
      wait: '1s',
      cost: 10,
      actualCost: Number,
    })
    async paced() {
      throw new Error('down');
    }
  }

  async function boot(store = options()) {
    gate = deferred();
    const app = await bootApp({ providers: [Service], resilience: { ...store, rateLimits } });
    const used = async (policy = 'tokens') =>
      (await app.get(RateLimiter).peek(policy, 'global')).used;
    return { ...app, service: app.get(Service), used };
  }

  it('is charged what its stream last reported', async () => {
    const { service, used } = await boot();
    for await (const tokens of service.stream()) if (tokens === 800) break;
    expect(await used()).toBe(800);
  });

  it('hears reports from the calls inside it, and keeps its estimate reserved until it ends', async () => {
    const { service, used } = await boot();
    const call = service.outer();
    await eventually(async () => expect([await used(), await used('calls')]).toEqual([50, 2]));
    gate.resolve();
    await call;
    expect(await used()).toBe(20);
  });

  it('keeps the estimate of a failed call that paces a provider', async () => {
    const { service, used } = await boot();
    await expect(service.paced()).rejects.toThrow('down');
    expect(await used('provider')).toBe(10);
  });

  if (name !== 'Redis') return;
  it('is charged what it has reported when the app closes in the middle of it', async () => {
    const store = options();
    const [closing, other] = [await boot({ ...store, shutdownTimeout: 100 }), await boot(store)];
    void closing.service.outer();
    await eventually(async () => expect(await other.used('calls')).toBe(2));
    await closing.close();
    expect(await other.used()).toBe(20);
  });
});

describe('reportCost', () => {
  it.each([-1, NaN, 'many', undefined])('refuses a total of %p', (total) => {
    expect(() => reportCost('tokens', total)).toThrow('the total must be a number of at least 0');
  });

  it('warns once where it can charge nobody', () => {
    const warn = jest.spyOn(process, 'emitWarning').mockImplementation(() => undefined);
    for (const total of [1, 2]) reportCost('misspelt', total);
    expect(warn.mock.calls).toEqual([
      [expect.stringContaining("reportCost('misspelt', 1) charged nobody")],
    ]);
    warn.mockRestore();
  });
});

describe('a billing cycle', () => {
  const ANCHORS = { ann: new Date('2026-01-31T00:00Z'), bob: '2026-06-10T12:00:00Z', eve: 'soon' };

  @Injectable()
  class Service {
    @RateLimit({
      name: 'plan',
      limit: 1,
      key: (user) => user,
      window: { calendar: 'month', anchor: async (user) => ANCHORS[user] },
    })
    async call(_user: string) {}
  }

  it("resets on each customer's own day", async () => {
    const clock = new ManualClock(new Date('2027-02-09T12:00Z'));
    const imports = [ResilienceTestingModule.forRoot({ clock })];
    const { get } = await bootApp({ imports, providers: [Service] });
    const passing = async () => {
      const users = ['ann', 'bob', 'unanchored'];
      const calls = await Promise.allSettled(users.map((user) => get(Service).call(user)));
      return users.filter((_, index) => calls[index].status === 'fulfilled');
    };
    const days = [await passing()];
    for (const step of ['1d', '17d', '12h', '1d']) {
      await clock.advance(step);
      days.push(await passing());
    }
    expect(days).toEqual([['ann', 'bob', 'unanchored'], ['bob'], [], ['ann'], ['unanchored']]);
    await expect(get(Service).call('eve')).rejects.toThrow('anchor must give a Date');
  });

  it.each(stores)('is the same for RateLimiter in $name', async (store) => {
    const { get } = await bootApp({ providers: [Service], resilience: store.options() });
    const limiter = get(RateLimiter);
    await expect(limiter.consume('plan', 'ann')).rejects.toThrow('pass { anchor }');
    const anchor = Date.now() + 3_600_000;
    const { resetMs } = await limiter.consume('plan', 'ann', { anchor });
    expect(resetMs / 3_600_000).toBeCloseTo(1, 2);
    expect(await limiter.peek('plan', 'ann')).toMatchObject({ used: 1, allowed: false });
  });
});

it("a request's priority and a method's order a paced line, in which jobs come last", async () => {
  const order = [];
  @Injectable()
  class Provider {
    @RateLimit({ limit: 1, window: '1s', wait: '1m' }) async call(who: string) {
      order.push(who);
    }
  }
  @Injectable()
  class Callers {
    constructor(private readonly provider: Provider) {}

    @Backpressure({ respond: 'accepted', durable: false }) async job() {
      await this.provider.call('job');
    }

    @Priority('high') async urgent() {
      await this.provider.call('urgent');
    }
  }
  @Controller()
  class Checkout {
    constructor(private readonly provider: Provider) {}

    @Post() @Priority('critical') async pay() {
      const call = this.provider.call('checkout');
      hasBegun.resolve();
      await call;
    }
  }
  hasBegun = deferred();
  const clock = new ManualClock();
  const imports = [ResilienceTestingModule.forRoot({ clock })];
  const app = await bootApp({ imports, providers: [Provider, Callers], controllers: [Checkout] });
  await app.get(Provider).call('first');
  await app.get(Callers).job();
  await clock.advance(500);
  const calls = [
    app.get(Provider).call('plain'),
    app.get(Callers).urgent(),
    app.request('POST', '/'),
  ];
  await hasBegun.promise;
  await clock.advance('5s');
  await Promise.all(calls);
  expect(order).toEqual(['first', 'checkout', 'urgent', 'plain', 'job']);
});
