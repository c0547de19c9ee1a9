import { once } from 'node:events';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { expect, it, jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import {
  CircuitBreaker,
  currentSignal,
  Policies,
  RateLimit,
  type ResilienceOptions,
} from 'nestjs-breakwater';
import { lastValueFrom, of, toArray } from 'rxjs';
import { bootApp } from '../../support/app.js';
import { useStores } from '../../support/stores.js';
import { eventually } from '../../support/wait.js';

const stores = useStores();

@Injectable()
class Mailer {
  @RateLimit({ name: 'mail', limit: 2, window: '1m' }) async send() {}

  @CircuitBreaker({ timeout: 20 }) async slow(seen: AbortSignal[]) {
    await Promise.resolve();
    seen.push(currentSignal());
    await once(currentSignal(), 'abort');
  }
}

async function boot(resilience?: ResilienceOptions) {
  const app = await bootApp({ providers: [Mailer], resilience });
  return { policies: app.get(Policies), mailer: app.get(Mailer) };
}

it.each(stores)('a name shares its state with the decorators, in $name', async (store) => {
  const { policies, mailer } = await boot(store.options());
  const add = policies.wrap({ rateLimit: 'mail' }, (a: number, b: number) => a + b);
  await mailer.send();
  expect(await add(1, 2)).toBe(3);
  await expect(add(1, 2)).rejects.toMatchObject({ code: 'rate_limited', policy: 'mail' });
});

it('applies its entries in the fixed order, and keeps this', async () => {
  const { policies } = await boot();
  const work = jest
    .fn<() => Promise<string>>()
    .mockRejectedValueOnce(new Error())
    .mockResolvedValue('fine');
  const options = {
    circuit: {},
    retry: { backoff: 1 },
    queue: {},
    rateLimit: [{ limit: 1, window: '1m' }],
  };
  const client = { call: policies.wrap(options, work) };
  expect(await client.call()).toBe('fine');
  expect(work.mock.contexts).toEqual([client, client]);
});

it('keeps a stream a stream', async () => {
  const { policies } = await boot();
  const observable = policies.wrap({ circuit: {} }, () => of(1, 2));
  const generator = policies.wrap({ circuit: {} }, async function* () {
    yield 1;
  });
  expect(await lastValueFrom(observable().pipe(toArray()))).toEqual([1, 2]);
  expect(await generator().next()).toEqual({ value: 1, done: false });
});

it("currentSignal gives the running call's signal, and none outside", async () => {
  const { policies, mailer } = await boot();
  const seen: AbortSignal[] = [];
  const outer = policies.wrap({ circuit: {} }, async () => {
    await mailer.slow(seen).catch(() => undefined);
    seen.push(currentSignal());
  });
  await outer();
  expect(seen.map(({ reason }) => reason?.code)).toEqual(['timeout', undefined]);
  expect(currentSignal()).toBeUndefined();
});

it.each([
  [{}, 'needs one of rateLimit, circuit, retry, hedge, queue'],
  [{ breaker: 'a' }, 'breaker is not an option'],
  [{ circuit: 'typo' }, "Policies.wrap circuit: no policy is named 'typo'"],
  [{ retry: { attempts: 'many' } }, 'Policies.wrap retry: attempts must be'],
  [{ rateLimit: { name: 'mail', limit: 1, window: '1s' } }, "'mail' is already defined"],
])('refuses %j', async (options, cause) => {
  const { policies } = await boot();
  expect(() => policies.wrap(options as never, () => 1)).toThrow(cause);
});

it('bounds the policies that it makes, but not its uses of a name', async () => {
  const { policies } = await boot();
  for (let count = 0; count < 1000; count++) policies.wrap({ retry: {} }, () => 1);
  expect(() => policies.wrap({ retry: {} }, () => 1)).toThrow('Wrap once and keep the result');
  expect(await policies.wrap({ rateLimit: 'mail' }, () => 1)()).toBe(1);
});

it('keeps nothing of a function that was wrapped for one request', async () => {
  setFlagsFromString('--expose-gc');
  const { policies } = await boot({ queues: { work: {} } });
  const wrapped = Array.from({ length: 100 }, () => {
    const work = () => 1;
    policies.wrap({ queue: 'work' }, work);
    return new WeakRef(work);
  });
  await eventually(() => {
    runInNewContext('gc')();
    expect(wrapped.filter((work) => work.deref()).length).toBeLessThan(20);
  });
});
