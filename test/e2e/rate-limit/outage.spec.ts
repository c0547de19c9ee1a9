import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { RateLimit, StoreUnavailableError } from 'nestjs-breakwater';
import { ADAPTERS, bootApp } from '../../support/app.js';
import { freePort } from '../../support/free-port.js';
import { statusesOf } from '../../support/http-client.js';
import { routeWith } from '../../support/route-with.js';

const once = { limit: 1, window: '1m' };
const stoppedRedis = async () => ({
  redis: `redis://127.0.0.1:${await freePort()}`,
  prefix: 'shop',
});

describe.each(ADAPTERS)('with Redis stopped, on %s', (adapter) => {
  describe.each([true, false])('with early %p', (early) => {
    it.each([
      ['local', [200, 429]],
      ['allow', [200, 200]],
      ['deny', [503, 503]],
    ] as const)('a route follows onStoreError %p', async (onStoreError, statuses) => {
      const controllers = [routeWith(RateLimit({ ...once, early, onStoreError }))];
      const app = await bootApp({ adapter, controllers, resilience: await stoppedRedis() });
      expect(await statusesOf(app, 2, 'GET', '/')).toEqual(statuses);
      if (onStoreError !== 'deny') return;
      const { headers, body } = await app.request('GET', '/');
      expect([body.error, headers['retry-after']]).toEqual(['store_unavailable', '1']);
    });
  });
});

it("a provider's method does not run under 'deny'", async () => {
  @Injectable()
  class Mailer {
    @RateLimit({ ...once, onStoreError: 'deny' }) async send() {}
  }
  const app = await bootApp({ providers: [Mailer], resilience: await stoppedRedis() });
  await expect(app.get(Mailer).send()).rejects.toBeInstanceOf(StoreUnavailableError);
});
