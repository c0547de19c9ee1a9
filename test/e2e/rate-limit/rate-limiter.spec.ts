import { describe, expect, it } from '@jest/globals';
import { Controller, Get } from '@nestjs/common';
import { RateLimit, RateLimiter } from 'nestjs-breakwater';
import { bootApp } from '../../support/app.js';
import { useStores } from '../../support/stores.js';

@Controller()
class Routes {
  @Get('address')
  @RateLimit({ name: 'address', limit: 1, window: '1h' })
  address() {}

  @Get('api')
  @RateLimit({ name: 'api', limit: () => 1, window: '1h', key: { header: 'x-api-key' } })
  api() {}

  @Get('budget')
  @RateLimit('budget')
  budget() {}
}

async function boot(resilience = {}) {
  const rateLimits = { budget: { limit: 10, cost: 4, window: '1h', key: 'global' } } as const;
  const app = await bootApp({ controllers: [Routes], resilience: { ...resilience, rateLimits } });
  const status = async (path, headers = {}) => (await app.request('GET', path, { headers })).status;
  return { status, limiter: app.get(RateLimiter) };
}

describe.each(useStores())('RateLimiter in $name', (store) => {
  it.each([
    ['address', {}, '::ffff:127.0.0.1'],
    ['api', { 'x-api-key': 'secret' }, 'secret'],
    ['api', { 'x-api-key': '42' }, 42],
    ['api', {}, { address: '127.0.0.1' }],
  ])('reaches the quota that /%s charges with %j', async (name, headers, key) => {
    const { status, limiter } = await boot(store.options());
    const call = () => status(`/${name}`, headers);
    expect([await call(), await call()]).toEqual([200, 429]);
    expect((await limiter.peek(name, key, { limit: 1 })).allowed).toBe(false);
    expect((await limiter.reset(name, key)).allowed).toBe(true);
    expect(await call()).toBe(200);
    await limiter.refund(name, key, { limit: 1 });
    await limiter.block(name, key, '10 minutes');
    expect(await call()).toBe(429);
  });

  it.each(['consume', 'reserve', 'peek', 'refund', 'reset', 'unblock'])(
    '%s gives a promise',
    async (method) => {
      const { limiter } = await boot(store.options());
      expect(await limiter[method]('address', 'ann').then(({ allowed }) => allowed)).toBe(true);
    },
  );

  it('lifts a block and keeps the usage', async () => {
    const { limiter } = await boot(store.options());
    await limiter.consume('budget', 'all');
    expect(await limiter.block('budget', 'all', '1h')).toMatchObject({ allowed: false, used: 4 });
    expect(await limiter.unblock('budget', 'all')).toMatchObject({ allowed: true, used: 4 });
    expect(await limiter.consume('budget', 'all')).toMatchObject({ allowed: true, remaining: 2 });
  });

  it("spends a policy's own cost from its one global quota", async () => {
    const { status, limiter } = await boot(store.options());
    await status('/budget');
    expect(await limiter.consume('budget', 'anyone')).toMatchObject({ limit: 10, remaining: 2 });
    expect((await limiter.consume('budget', 'other', '2')).remaining).toBe(0);
  });
});

it.each([
  [
    (limiter) => limiter.consume('adress', 'a'),
    'no rate limit has this name (defined: budget, address, api)',
  ],
  [(limiter) => limiter.consume('address', undefined), 'the key must be'],
  [(limiter) => limiter.consume('address', ''), 'the key must be'],
  [(limiter) => limiter.consume('address', { token: 'secret' }), 'but is another object'],
  [(limiter) => limiter.consume('address', 'a', -1), 'cost must be a whole number'],
  [(limiter) => limiter.refund('address', 'a', 0.5), 'cost must be a whole number'],
  [(limiter) => limiter.consume('address', 'a', { points: 1 }), 'points is not an option'],
  [(limiter) => limiter.consume('api', 'a'), 'pass { limit }'],
  [(limiter) => limiter.block('address', 'a', 'long'), 'must be a duration'],
])('names the cause of misuse %#', async (misuse, cause) => {
  const { limiter } = await boot();
  await expect(misuse(limiter)).rejects.toThrow(cause);
});
