import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import {
  Backpressure,
  CallSignal,
  CircuitBreaker,
  CircuitRegistry,
  Policies,
  QueueRegistry,
  RateLimit,
  RateLimiter,
  ResilienceEvents,
  Retry,
} from 'nestjs-breakwater';
import { ManualClock, ResilienceTestingModule } from 'nestjs-breakwater/testing';
import { lastValueFrom, of } from 'rxjs';
import { bootApp } from '../../support/app.js';
import { useStores } from '../../support/stores.js';
import { startUpstream } from '../../support/upstream.js';
import { deferred, eventually, sleep } from '../../support/wait.js';

const stores = useStores();
const LEAKY = {
  name: 'provider',
  algorithm: 'leaky-bucket',
  limit: 10,
  window: '1s',
  burst: 100,
} as const;
const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const mostWithin = (spanMs, starts: number[]) =>
  Math.max(...starts.map((from) => starts.filter((at) => at >= from && at < from + spanMs).length));

async function bootOnClock(...providers) {
  const clock = new ManualClock();
  const imports = [ResilienceTestingModule.forRoot({ clock })];
  return { ...(await bootApp({ imports, providers })), clock };
}

describe('pacing', () => {
  it('lets no queue bunch calls up', async () => {
    const starts = [];
    const stall = deferred();
    @Injectable()
    class Provider {
      @RateLimit(LEAKY)
      @Backpressure({ concurrency: 4, maxDepth: 100, maxWait: false })
      async call() {
        starts.push(clock.now());
        await stall.promise;
      }
    }
    const { get, clock } = await bootOnClock(Provider);
    const calls = times(40, () => get(Provider).call());
    await clock.advance('4s');
    stall.resolve();
    await clock.advance('4s');
    await Promise.all(calls);
    expect([starts.length, mostWithin(1000, starts)]).toEqual([40, 10]);
  });

  it('paces every attempt of a retry', async () => {
    const starts = [];
    @Injectable()
    class Provider {
      @RateLimit(LEAKY)
      @Retry({ attempts: 4, backoff: { min: 1, max: 1 } })
      async call() {
        starts.push(clock.now());
        throw new Error('down');
      }
    }
    const { get, clock } = await bootOnClock(Provider);
    const calls = Promise.allSettled(times(10, () => get(Provider).call()));
    await clock.advance('5s');
    await calls;
    expect([starts.length, mostWithin(1000, starts)]).toEqual([40, 10]);
  });

  it("waits outside the breaker's timeout, and spends nothing on an open circuit", async () => {
    @Injectable()
    class Provider {
      @RateLimit({ name: 'provider', limit: 1, window: '10s', wait: '1m' })
      @CircuitBreaker({ name: 'provider', timeout: '1s' })
      async call() {
        return 'done';
      }
    }
    const { get, clock } = await bootOnClock(Provider);
    const calls = times(3, () =>
      get(Provider)
        .call()
        .catch(({ code }) => code),
    );
    await clock.advance('15s');
    await get(CircuitRegistry).get('provider').forceOpen();
    calls.push(
      get(Provider)
        .call()
        .catch(({ code }) => code),
    );
    await clock.advance('5s');
    expect(await Promise.all(calls)).toEqual(['done', 'done', 'circuit_open', 'circuit_open']);
    expect((await get(RateLimiter).peek('provider', 'global')).used).toBe(0);
  });

  it('ends a wait when the caller aborts', async () => {
    @Injectable()
    class Provider {
      @RateLimit({ limit: 1, window: '1s', wait: '1m' })
      async call(@CallSignal() _signal?: AbortSignal) {
        return clock.now();
      }
    }
    const { get, clock } = await bootOnClock(Provider);
    const leaver = new AbortController();
    const calls = [undefined, leaver.signal, undefined].map((signal) =>
      get(Provider)
        .call(signal)
        .catch(({ name }) => name),
    );
    leaver.abort();
    await clock.advance('2s');
    expect(await Promise.all(calls)).toEqual([0, 'AbortError', 1000]);
  });

  it("takes no pause from another of the app's own policies", async () => {
    const { get, clock } = await bootOnClock();
    const inner = get(Policies).wrap({ rateLimit: { limit: 0, window: '1h' } }, async () => {});
    const outer = get(Policies).wrap({ rateLimit: { ...LEAKY, limit: 1000 } }, () => inner());
    await expect(outer()).rejects.toMatchObject({ code: 'rate_limited' });
    await clock.advance(10);
    expect((await get(RateLimiter).peek('provider', 'global')).allowed).toBe(true);
  });
});

describe.each(stores)('in $name', (store) => {
  it.each(['thrown', 'returned'])(
    'a %s Retry-After pauses the key on every instance',
    async (how) => {
      const upstream = await startUpstream((response) => {
        upstream.behaviour = 200;
        response.writeHead(429, { 'retry-after': '1' }).end();
      });
      const starts = [];
      @Injectable()
      class Provider {
        @RateLimit({ limit: 100, window: '1s', wait: '30s', key: (tenant) => tenant })
        async call(tenant: string) {
          starts.push({ tenant, at: performance.now() });
          const response = await fetch(upstream.url);
          if (how === 'thrown' && !response.ok) throw new Error('refused', { cause: response });
          return response;
        }
      }
      const setup = { providers: [Provider], resilience: store.options() };
      const here = await bootApp(setup);
      const there = store.name === 'Redis' ? await bootApp(setup) : here;
      await here
        .get(Provider)
        .call('ann')
        .catch(() => undefined);
      await eventually(async () => {
        expect((await there.get(RateLimiter).peek('Provider.call', 'ann')).allowed).toBe(false);
      });
      const calls = [here, there].map((app) => app.get(Provider).call('ann'));
      expect((await there.get(RateLimiter).peek('Provider.call', 'bob')).allowed).toBe(true);
      expect((await Promise.all(calls)).map(({ status }) => status)).toEqual([200, 200]);
      expect(starts[1].at - starts[0].at).toBeGreaterThanOrEqual(999);
    },
  );

  it('a paced window is a little longer than the real one', async () => {
    const starts = [];
    @Injectable()
    class Provider {
      @RateLimit({ limit: 5, window: 500, wait: '30s' })
      async call() {
        starts.push(performance.now());
      }
    }
    const { get } = await bootApp({ providers: [Provider], resilience: store.options() });
    const before = performance.now();
    await Promise.all(times(15, () => get(Provider).call()));
    expect(starts[10] - before).toBeGreaterThanOrEqual(525 + 507 - 2);
  });

  it.each(['sliding-window', 'leaky-bucket'] as const)(
    'a stall between a permit and its call lets no extra call into a window (%s)',
    async (algorithm) => {
      const starts = [];
      @Injectable()
      class Provider {
        @RateLimit({ algorithm, limit: 2, window: 400, wait: '30s' })
        async call() {
          starts.push(performance.now());
        }
      }
      const { get } = await bootApp({ providers: [Provider], resilience: store.options() });
      await get(RateLimiter).peek('Provider.call', 'global');
      await get(RateLimiter).peek('Provider.call', 'global');
      const calls = times(4, () => get(Provider).call());
      // On Redis, the first question has left, and its answer waits for this process.
      if (store.name === 'Redis') Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 150);
      await Promise.all(calls);
      expect(starts[2] - starts[0]).toBeGreaterThan(350);
    },
  );

  it('a job waits out a limit in place', async () => {
    const sent = [];
    @Injectable()
    class Sender {
      @RateLimit({ limit: 5, window: '1s' })
      async send(person: number) {
        sent.push(person);
      }
    }
    @Injectable()
    class Newsletter {
      constructor(private readonly sender: Sender) {}

      @Backpressure({ name: 'mail', respond: 'accepted', durable: false })
      async mail() {
        for (let person = 0; person < 8; person++) await this.sender.send(person);
      }
    }
    const { get } = await bootApp({ providers: [Sender, Newsletter], resilience: store.options() });
    const { jobId } = (await get(Newsletter).mail()) as any;
    await eventually(async () => {
      expect((await get(QueueRegistry).get('mail').job(jobId)).state).toBe('completed');
    });
    expect(sent).toEqual([0, 1, 2, 3, 4, 5, 6, 7]);
  });

  describe('actualCost', () => {
    const METERED = { name: 'tokens', cost: 10, actualCost: (reply) => reply.tokens };
    @Injectable()
    class Model {
      @RateLimit(METERED)
      async complete(tokens: unknown) {
        if (tokens instanceof Error) throw tokens;
        return { tokens };
      }

      @RateLimit(METERED)
      async *stream() {
        for (const tokens of [1, 2, 3]) yield { tokens };
      }

      @RateLimit(METERED)
      observe() {
        return of({ tokens: 1 }, { tokens: 4 });
      }

      @RateLimit({ name: 'tokens', cost: 0, actualCost: async (reply) => reply })
      async unestimated() {
        return 7;
      }

      @RateLimit(METERED)
      @Backpressure({ concurrency: 1, maxDepth: 0 })
      queued(until: Promise<unknown>) {
        return until;
      }
    }

    async function boot(algorithm?) {
      const rateLimits = { tokens: { limit: 100, window: '1d', algorithm } };
      const app = await bootApp({
        providers: [Model],
        resilience: { ...store.options(), rateLimits },
      });
      const limiter = app.get(RateLimiter);
      const used = async () => (await limiter.peek('tokens', 'global')).used;
      return { ...app, model: app.get(Model), limiter, used };
    }

    it.each(['sliding-window', 'sliding-log', 'fixed-window', 'token-bucket'])(
      'corrects the estimate down, and up past the limit (%s)',
      async (algorithm) => {
        const { model, used } = await boot(algorithm);
        await model.complete(3);
        expect(await used()).toBe(3);
        await model.complete('1200');
        expect(await used()).toBe(1203);
        await expect(model.complete(1)).rejects.toMatchObject({ code: 'rate_limited' });
      },
    );

    it("gets a stream's last value", async () => {
      const { model, used } = await boot();
      for await (const chunk of model.stream()) expect(chunk.tokens).toBeLessThan(4);
      await lastValueFrom(model.observe());
      await model.unestimated();
      await eventually(async () => expect(await used()).toBe(3 + 4 + 7));
    });

    it('charges nothing for a failure, and what was delivered of a stream that is cut off', async () => {
      const { model, used } = await boot();
      await expect(model.complete(new Error('down'))).rejects.toThrow('down');
      expect(await used()).toBe(0);
      for await (const chunk of model.stream()) if (chunk.tokens === 2) break;
      expect(await used()).toBe(2);
    });

    it('gives back the estimate of a call that never ran', async () => {
      const { model, used } = await boot();
      const reply = deferred<object>();
      const running = model.queued(reply.promise);
      await expect(model.queued(reply.promise)).rejects.toMatchObject({ code: 'queue_full' });
      reply.resolve({ tokens: 2 });
      await running;
      expect(await used()).toBe(2);
    });

    it.each([-1, 1.5, NaN, undefined, 'many'])(
      'reports %p, and keeps the estimate',
      async (tokens) => {
        const { model, used, get } = await boot();
        const failures = [];
        get(ResilienceEvents)
          .ofType('failure')
          .subscribe(({ error }) => failures.push(`${error}`));
        expect(await model.complete(tokens)).toEqual({ tokens });
        expect(await used()).toBe(10);
        expect(failures).toEqual([expect.stringContaining('actualCost must give a whole number')]);
      },
    );

    it('asks for a short wait while the quota is only reserved', async () => {
      const { limiter } = await boot();
      const retryAfterMs = async () => (await limiter.consume('tokens', 'global', 50)).retryAfterMs;
      const reservation = await limiter.reserve('tokens', 'global', 60);
      expect([await retryAfterMs(), await retryAfterMs()]).toEqual([1000, 1000]);
      await reservation.settle(60);
      expect(await retryAfterMs()).toBeGreaterThan(86_000_000);
    });

    it('settles a reservation once, and a refused one never', async () => {
      const { limiter } = await boot();
      const reservation = await limiter.reserve('tokens', 'global', 60);
      const refused = await limiter.reserve('tokens', 'global', 60);
      expect([reservation.allowed, refused.allowed]).toEqual([true, false]);
      expect((await refused.settle(5)).used).toBe(60);
      await expect(reservation.settle(-1)).rejects.toThrow('must be a whole number');
      expect(await reservation.settle(150)).toMatchObject({ used: 150, remaining: 0 });
      expect((await reservation.settle(1)).used).toBe(150);
    });
  });
});

it.each(['ip', 'user', { header: 'x-api-key' }] as const)(
  "key %j on a provider's method stops the boot",
  async (key) => {
    @Injectable()
    class Mailer {
      @RateLimit({ limit: 1, window: '1m', key }) async send() {}
    }
    await expect(bootApp({ providers: [Mailer] })).rejects.toThrow(
      /Mailer\.send is not a handler, so all callers would share one quota/,
    );
  },
);

describe('a function option that fails', () => {
  const throws = () => {
    throw new Error('no plan');
  };
  const rejectsLater = () => sleep(5).then(throws);

  it.each([
    ['throws', [{ skip: throws }], 'no plan'],
    ['rejects', [{ key: rejectsLater }], 'no plan'],
    ['gives a fraction', [{ cost: () => 1.5 }], 'cost must give a whole number of at least 0'],
    ['throws after another option began', [{ limit: rejectsLater, cost: throws }], 'no plan'],
    ['is wrong after another rule began', [{ key: rejectsLater }, { limit: () => -1 }], 'gave -1'],
  ])('fails the call, charges nothing and is handled, when it %s', async (_, faulty, message) => {
    const rules = [{ name: 'sound' }, ...faulty].map((rule) => ({
      limit: 5,
      window: '1m',
      ...rule,
    }));
    @Injectable()
    class Mailer {
      @RateLimit(...rules) async send() {}
    }
    const { get } = await bootApp({ providers: [Mailer] });
    await expect(get(Mailer).send()).rejects.toThrow(message);
    // A rejection that nobody handles would end the process meanwhile.
    await sleep(20);
    expect((await get(RateLimiter).peek('sound', 'global')).used).toBe(0);
  });
});
