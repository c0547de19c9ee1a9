import { describe, expect, it } from '@jest/globals';
import {
  Body,
  Controller,
  Get,
  Inject,
  Injectable,
  ParseIntPipe,
  Post,
  Scope,
  SetMetadata,
  UseGuards,
} from '@nestjs/common';
import { REQUEST } from '@nestjs/core';
import { Cron, ScheduleModule, SchedulerRegistry } from '@nestjs/schedule';
import {
  CallSignal,
  CircuitBreaker,
  CircuitOpenError,
  CircuitRegistry,
  ResilienceEvents,
  Retry,
} from 'nestjs-breakwater';
import { ADAPTERS, bootApp } from '../../support/app.js';
import { outcomeOf } from '../../support/breaker-rig.js';
import { countStatuses } from '../../support/http-client.js';
import { startUpstream, type Upstream } from '../../support/upstream.js';
import { eventually } from '../../support/wait.js';

@Injectable()
class Payments {
  constructor(@Inject('upstream') private readonly upstream: Upstream) {}

  @CircuitBreaker('payments')
  async charge(@CallSignal() signal?: AbortSignal) {
    const response = await fetch(this.upstream.url, { signal });
    if (!response.ok) throw Object.assign(new Error('declined'), { response });
    return response.json();
  }
}

@Controller()
class Shop {
  constructor(private readonly payments: Payments) {}

  @Post('pay')
  pay(@Body('amount', ParseIntPipe) _amount: number) {
    return this.payments.charge();
  }

  @Get('direct')
  @CircuitBreaker()
  direct(@CallSignal() signal: AbortSignal) {
    return this.payments.charge(signal);
  }
}

describe.each(ADAPTERS)('on %s', (adapter) => {
  async function openShop(options: object = {}) {
    const upstream = await startUpstream();
    const app = await bootApp({
      adapter,
      controllers: [Shop],
      providers: [Payments, { provide: 'upstream', useValue: upstream }],
      resilience: { circuits: { payments: options } },
    });
    const pay = (amount: unknown = 5) => app.request('POST', '/pay', { json: { amount } });
    return { app, upstream, pay, circuit: app.get(CircuitRegistry).get('payments') };
  }

  it('opens on a failing upstream, spares it, and closes after one probe', async () => {
    const { app, upstream, pay, circuit } = await openShop({ resetTimeout: '1.5s' });
    const changes = [];
    app
      .get(ResilienceEvents)
      .ofType('circuit')
      .subscribe(({ to }) => changes.push(to));
    upstream.behaviour = 500;
    for (let i = 0; i < 5; i++) expect((await pay()).status).toBe(500);
    const refusal = await pay();
    expect(refusal.body).toMatchObject({ statusCode: 503, error: 'circuit_open' });
    expect(refusal.headers['retry-after']).toBe(`${refusal.body.retryAfterSeconds}`);
    expect(upstream.calls).toBe(5);

    upstream.behaviour = 'hang';
    await eventually(() => expect(circuit.state).toBe('half-open'));
    const answers = [];
    const burst = Array.from({ length: 20 }, async () => answers.push(await pay()));
    await eventually(() => expect([answers.length, upstream.hanging.size]).toEqual([19, 1]));
    for (const response of upstream.hanging) response.end('"paid"');
    await Promise.all(burst);
    expect(countStatuses(answers)).toEqual({ 201: 1, 503: 19 });
    expect(changes).toEqual(['open', 'half-open', 'closed']);
  });

  it("never opens on validation errors or the upstream's 4xx", async () => {
    const { upstream, pay, circuit } = await openShop();
    upstream.behaviour = 422;
    for (let i = 0; i < 10; i++) {
      expect((await pay('many')).status).toBe(400);
      await pay();
    }
    expect(circuit.stats()).toMatchObject({ state: 'closed', ignored: 10, failures: 0 });
  });

  it("answers a timeout with 504 and closes the upstream's socket", async () => {
    const { upstream, pay, circuit } = await openShop({ timeout: '500ms' });
    upstream.behaviour = 'hang';
    expect((await pay()).body).toMatchObject({ statusCode: 504, error: 'timeout' });
    await eventually(() => expect([upstream.calls, upstream.hanging.size]).toEqual([1, 0]));
    upstream.behaviour = 200;
    expect((await pay()).status).toBe(201);
    expect(circuit.stats()).toMatchObject({ timeouts: 1, failures: 1, successes: 1 });
  });

  it('passes on the abort of a client that leaves, and does not count it', async () => {
    const { app, upstream, circuit } = await openShop();
    upstream.behaviour = 'hang';
    const client = new AbortController();
    const answer = outcomeOf(app.request('GET', '/direct', { signal: client.signal }));
    await eventually(() => expect(upstream.hanging.size).toBe(1));
    client.abort();
    await answer;
    await eventually(() => expect(upstream.hanging.size).toBe(0));
    for (const each of [circuit, app.get(CircuitRegistry).get('Shop.direct')]) {
      expect(each.stats()).toMatchObject({ ignored: 1, failures: 0 });
    }
  });

  it('keeps routes, guards, metadata and names, above or below other decorators', async () => {
    const guard = {
      canActivate: (context) => context.switchToHttp().getRequest().headers.pass === 'yes',
    };
    @Controller()
    class Stacked {
      @CircuitBreaker()
      @Retry()
      @Get('above')
      @UseGuards(guard)
      @SetMetadata('role', 'admin')
      above() {
        return 'above';
      }

      @Get('below')
      @UseGuards(guard)
      @SetMetadata('role', 'admin')
      @Retry()
      @CircuitBreaker()
      below() {
        return 'below';
      }
    }
    const app = await bootApp({ adapter, controllers: [Stacked] });
    for (const name of ['above', 'below']) {
      const ask = () => app.request('GET', `/${name}`, { headers: { pass: 'yes' } });
      expect((await app.request('GET', `/${name}`)).status).toBe(403);
      expect((await ask()).text).toBe(name);
      expect(Stacked.prototype[name].name).toBe(name);
      expect(Reflect.getMetadata('role', Stacked.prototype[name])).toBe('admin');
      app.get(CircuitRegistry).get(`Stacked.${name}`).forceOpen();
      expect((await ask()).status).toBe(503);
    }
  });

  it('gives each request-scoped instance its own this, and all of them one circuit', async () => {
    @Injectable({ scope: Scope.REQUEST })
    class Profile {
      constructor(@Inject(REQUEST) private readonly request: any) {}

      @CircuitBreaker({ consecutiveFailures: 2, fallback: 'cached' })
      async load(): Promise<string> {
        throw new Error(`down for ${this.request.headers.user}`);
      }

      cached(error: Error) {
        return `${this.request.headers.user}: ${error instanceof CircuitOpenError ? 'open' : error.message}`;
      }
    }
    @Controller()
    class Profiles {
      constructor(private readonly profile: Profile) {}

      @Get()
      show() {
        return this.profile.load();
      }
    }
    const app = await bootApp({ adapter, controllers: [Profiles], providers: [Profile] });
    const as = async (user: string) => (await app.request('GET', '/', { headers: { user } })).text;
    expect(await Promise.all([as('A'), as('B')])).toEqual(['A: down for A', 'B: down for B']);
    expect(await as('C')).toBe('C: open');
  });
});

it('protects a cron job from above and below', async () => {
  @Injectable()
  class Jobs {
    @CircuitBreaker()
    @Cron('0 0 1 1 *', { name: 'above', disabled: true })
    async above() {}

    @Cron('0 0 1 1 *', { name: 'below', disabled: true })
    @CircuitBreaker()
    async below() {}
  }
  const app = await bootApp({ imports: [ScheduleModule.forRoot()], providers: [Jobs] });
  for (const name of ['above', 'below']) {
    await app.get(SchedulerRegistry).getCronJob(name).fireOnTick();
    const circuit = app.get(CircuitRegistry).get(`Jobs.${name}`);
    await eventually(() => expect(circuit.stats().successes).toBe(1));
  }
});

it("leaves a class's fallback method out of the class's breaker", async () => {
  @Injectable()
  @CircuitBreaker({ name: 'catalog', fallback: 'cached' })
  class Catalog {
    async find(id: number) {
      return `fresh ${id}`;
    }

    async cached(id: number) {
      return `cached ${id}`;
    }
  }
  const app = await bootApp({ providers: [Catalog] });
  app.get(CircuitRegistry).get('catalog').forceOpen();
  expect(await app.get(Catalog).find(1)).toBe('cached 1');
});

it('lets each place that names a circuit bring its own fallback', async () => {
  @Injectable()
  class Prices {
    @CircuitBreaker({ name: 'prices', fallback: () => 'general' })
    async list() {}

    @CircuitBreaker({ name: 'prices', fallback: (id, _signal, error) => `${id} ${error.code}` })
    async one(_id: number, @CallSignal() _signal?: AbortSignal) {}
  }
  const app = await bootApp({ providers: [Prices] });
  app.get(CircuitRegistry).get('prices').forceOpen();
  const prices = app.get(Prices);
  expect(await Promise.all([prices.list(), prices.one(7)])).toEqual(['general', '7 circuit_open']);
  expect(() => app.get(CircuitRegistry).get('price')).toThrow("(defined: 'prices')");
});

it.each([
  [{ shared: true }, /Client.call.*shared needs Redis/],
  [{ fallback: 'missing' }, /Client.call.*fallback 'missing' is not a method of Client/],
  [{ fallback: 'call' }, /Client.call.*cannot be its own fallback/],
  [{ timeout: 'soon' }, /Client.call.*timeout must be a duration/],
])('stops the boot on %j', async (options, message) => {
  @Injectable()
  class Client {
    @CircuitBreaker(options)
    async call() {}
  }
  await expect(bootApp({ providers: [Client] })).rejects.toThrow(message);
});
