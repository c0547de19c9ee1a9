import { describe, expect, it } from '@jest/globals';
import {
  Controller,
  Get,
  Inject,
  Injectable,
  Module,
  Param,
  Scope,
  SetMetadata,
  UseGuards,
} from '@nestjs/common';
import { LazyModuleLoader, REQUEST } from '@nestjs/core';
import { Cron, ScheduleModule, SchedulerRegistry } from '@nestjs/schedule';
import {
  Backpressure,
  CallSignal,
  CircuitBreaker,
  CircuitRegistry,
  QueueRegistry,
  RateLimit,
  RateLimitedError,
  Retry,
} from 'nestjs-breakwater';
import { firstValueFrom, interval, isObservable, lastValueFrom, of, toArray } from 'rxjs';
import { ADAPTERS, bootApp } from '../../support/app.js';
import { statusesOf } from '../../support/http-client.js';
import { deferred, eventually } from '../../support/wait.js';

const once = { limit: 1, window: '1m' };
const limited = (call: unknown) => expect(call).rejects.toBeInstanceOf(RateLimitedError);

describe.each([
  ['RateLimit', () => RateLimit({ limit: 9, window: '1m' })],
  ['CircuitBreaker', CircuitBreaker],
  ['Retry', Retry],
  ['Backpressure', Backpressure],
])('@%s', (_name, Ours) => {
  it.each(ADAPTERS)('keeps routes, guards, metadata and names on %s', async (adapter) => {
    const seen = [];
    const Guarded = UseGuards({
      canActivate: (context) => {
        const handler = context.getHandler();
        return seen.push([handler.name, Reflect.getMetadata('role', handler)]) > 0;
      },
    });
    @Controller()
    class Routes {
      @Ours() @Get('above/:id') @Guarded @SetMetadata('role', 'a') above(@Param('id') ...args) {
        return args;
      }
      @Get('below/:id') @Guarded @SetMetadata('role', 'b') @Ours() below(@Param('id') id) {
        return [id];
      }
    }
    @Injectable()
    class Jobs {
      @Ours() @Cron('0 0 1 1 *', { name: 'above' }) async above() {}
      @Cron('0 0 1 1 *', { name: 'below' }) @Ours() async below() {}
    }
    const imports = [ScheduleModule.forRoot()];
    const app = await bootApp({ adapter, imports, controllers: [Routes], providers: [Jobs] });
    expect((await app.request('GET', '/above/1')).body).toEqual(['1']);
    expect((await app.request('GET', '/below/2')).body).toEqual(['2']);
    expect(seen.flat()).toEqual(['above', 'a', 'below', 'b']);
    expect([...app.get(SchedulerRegistry).getCronJobs().keys()]).toEqual(['above', 'below']);
  });
});

describe('state belongs to the application', () => {
  @Injectable()
  class Mailer {
    @RateLimit(once) async send() {
      return 'sent';
    }
  }

  it('so two in one process share nothing', async () => {
    const apps = [await bootApp({ providers: [Mailer] }), await bootApp({ providers: [Mailer] })];
    for (const app of apps) expect(await app.get(Mailer).send()).toBe('sent');
    await limited(apps[0].get(Mailer).send());
  });

  it("so one's global rule does not reach another with the same controller", async () => {
    @Controller()
    class Plain {
      @Get() read() {}
    }
    const controllers = [Plain];
    const globalRateLimit = { ...once, key: 'user' } as const;
    const strict = await bootApp({ controllers, resilience: { globalRateLimit } });
    const others = [
      await bootApp({ controllers }),
      await bootApp({ controllers, resilience: false }),
    ];
    expect(await statusesOf(strict, 2, 'GET', '/')).toEqual([200, 429]);
    for (const app of others) expect(await statusesOf(app, 2, 'GET', '/')).toEqual([200, 200]);
  });

  it.each([{ useValue: new Mailer() }, { useFactory: async () => new Mailer() }])(
    'and reaches an instance that the app made itself: %#',
    async (source) => {
      const app = await bootApp({ providers: [{ provide: 'mailer', ...source }] });
      expect(await app.get('mailer').send()).toBe('sent');
      await limited(app.get('mailer').send());
    },
  );

  it('and reaches a provider that a factory calls during the boot', async () => {
    const greeting = { provide: 'greeting', inject: [Mailer], useFactory: (to) => to.send() };
    const app = await bootApp({ providers: [Mailer, greeting] });
    expect(app.get('greeting')).toBe('sent');
    await limited(app.get(Mailer).send());
  });

  it('and reaches a lazily loaded module', async () => {
    @Module({ providers: [Mailer] })
    class Lazy {}
    const loaded = await (
      await bootApp({})
    )
      .get(LazyModuleLoader)
      .load(() => Lazy, { logger: false });
    expect(await loaded.get(Mailer).send()).toBe('sent');
    await limited(loaded.get(Mailer).send());
  });

  it.each(ADAPTERS)('and request-scoped instances share it on %s', async (adapter) => {
    @Injectable({ scope: Scope.REQUEST })
    class Session {
      constructor(@Inject(REQUEST) private readonly request) {}
      @CircuitBreaker({ name: 'sessions' }) async name() {
        return this.request.headers.user;
      }
    }
    @Controller()
    class Me {
      constructor(private readonly session: Session) {}
      @Get() @Backpressure() @RateLimit({ ...once, key: { header: 'user' } }) me() {
        return this.session.name();
      }
    }
    const app = await bootApp({ adapter, controllers: [Me], providers: [Session] });
    const ask = (user) => app.request('GET', '/', { headers: { user } });
    expect((await Promise.all([ask('A'), ask('B')])).map(({ text }) => text)).toEqual(['A', 'B']);
    expect((await ask('A')).status).toBe(429);
    expect(app.get(CircuitRegistry).get('sessions').stats().successes).toBe(2);
  });
});

describe('on a class', () => {
  it("covers a provider's async methods, inherited ones too, and no lifecycle hook", async () => {
    class Base {
      async inherited() {}
    }
    @Injectable()
    @RateLimit({ limit: 0, window: '1m' })
    class Service extends Base {
      async onModuleInit() {}
      async own() {}
      plain() {
        return 'plain';
      }
    }
    class Child extends Service {
      async added() {}
    }
    const app = await bootApp({ providers: [Service, Child] });
    await limited(app.get(Service).own());
    await limited(app.get(Service).inherited());
    await limited(app.get(Child).added());
    expect(app.get(Service).plain()).toBe('plain');
    await new Base().inherited();
  });

  it('applies once to a method that calls super', async () => {
    @Backpressure({ name: 'single', concurrency: 1, maxDepth: 0 })
    class Base {
      async work() {
        return 'base';
      }
    }
    @Injectable()
    class Child extends Base {
      override async work() {
        return `child of ${await super.work()}`;
      }
    }
    expect(await (await bootApp({ providers: [Child] })).get(Child).work()).toBe('child of base');
  });
});

describe('@RateLimit on a provider', () => {
  it("gives function options the method's arguments, and counts thrown errors", async () => {
    @Injectable()
    class Codes {
      @RateLimit({ ...once, key: (user) => user, count: 'failures' })
      async verify(_user: unknown, code: string) {
        if (code !== 'right') throw new Error('wrong code');
      }
    }
    const codes = (await bootApp({ providers: [Codes] })).get(Codes);
    await codes.verify('ann', 'right');
    await expect(codes.verify('ann', 'guess')).rejects.toThrow('wrong code');
    await limited(codes.verify('ann', 'right'));
    await limited(codes.verify(['ann'], 'right'));
    await codes.verify(7, 'right');
    await expect(codes.verify({}, 'right')).rejects.toThrow('key must be text or a number');
  });
});

describe('a method that declares no return type and returns an Observable', () => {
  it('runs once a subscription and is charged once', async () => {
    let runs = 0;
    @Injectable()
    class Feed {
      @RateLimit({ limit: 2, window: '1m' })
      @Backpressure({ concurrency: 1, maxDepth: 0 })
      @CircuitBreaker({ name: 'feed' })
      read() {
        return of(++runs, 'end');
      }
    }
    const app = await bootApp({ providers: [Feed] });
    const first = app.get(Feed).read();
    expect(await lastValueFrom(first.pipe(toArray()))).toEqual([1, 'end']);
    const second = app.get(Feed).read();
    expect([isObservable(first), isObservable(second)]).toEqual([true, true]);
    expect(await lastValueFrom(second.pipe(toArray()))).toEqual([2, 'end']);
    await limited(lastValueFrom(app.get(Feed).read()));
    expect(app.get(CircuitRegistry).get('feed').stats()).toMatchObject({
      successes: 2,
      failures: 0,
    });
  });

  it('can be subscribed to even if its first call is refused or has to wait', async () => {
    @Injectable()
    class Feed {
      @RateLimit({ limit: 0, window: '1m' }) refused() {
        return of(1);
      }
      @RateLimit({ limit: async () => 1, window: '1m' }) delayed() {
        return interval(1);
      }
    }
    const feed = (await bootApp({ providers: [Feed] })).get(Feed);
    await limited(firstValueFrom(feed.refused()));
    expect(await firstValueFrom(feed.delayed().pipe())).toBe(0);
  });
});

describe.each(ADAPTERS)('a client that goes away, on %s', (adapter) => {
  it("cancels the handler's own call, running or waiting, but not the provider's inside it", async () => {
    const signals = {};
    const finish = deferred();
    @Injectable()
    class Service {
      @CircuitBreaker() async work(@CallSignal() signal?: AbortSignal) {
        signals['provider'] = signal;
        await finish.promise;
      }
    }
    @Controller()
    class Routes {
      constructor(private readonly service: Service) {}
      @Get(':id')
      @Backpressure({ name: 'routes', concurrency: 1 })
      read(@Param('id') id: string, @CallSignal() signal: AbortSignal) {
        signals[id] = signal;
        return this.service.work();
      }
    }
    const app = await bootApp({ adapter, controllers: [Routes], providers: [Service] });
    const queue = app.get(QueueRegistry).get('routes');
    const leave = new AbortController();
    const send = (path) => app.request('GET', path, { signal: leave.signal }).catch(() => 'left');
    void send('/running');
    await eventually(() => expect(signals).toHaveProperty('provider'));
    void send('/waiting');
    await eventually(async () => expect((await queue.stats()).depth).toBe(1));

    leave.abort();
    await eventually(async () => expect((await queue.stats()).depth).toBe(0));
    await eventually(() => expect(signals['running'].aborted).toBe(true));
    expect(signals['provider'].aborted).toBe(false);
    finish.resolve();
    expect((await app.request('GET', '/next')).status).toBe(200);
    expect(signals['next'].aborted).toBe(false);
    expect(signals).not.toHaveProperty('waiting');
  });
});
