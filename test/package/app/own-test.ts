import { expect, it } from '@jest/globals';
import { Test } from '@nestjs/testing';
import { RateLimiter, ResilienceModule } from 'nestjs-breakwater';
import { ManualClock, ResilienceTestingModule } from 'nestjs-breakwater/testing';
import { checkShop } from './check-shop.js';
import { Invoices, peersApp } from './peers-app.js';

it('steps over a window', async () => {
  const clock = new ManualClock();
  const module = await Test.createTestingModule({
    imports: [
      ResilienceModule.forRoot({ rateLimits: { mail: { limit: 1, window: '1h' } } }),
      ResilienceTestingModule.forRoot({ clock }),
    ],
  }).compile();
  const send = async () => (await module.get(RateLimiter).consume('mail', 'a')).allowed;
  expect([await send(), await send()]).toEqual([true, false]);
  await clock.advance('2h');
  expect(await send()).toBe(true);
  await module.close();
});

it('loads the optional peers', async () => {
  const app = (await Test.createTestingModule(peersApp).compile()).createNestApplication({
    cors: true,
  });
  await app.listen(0, '127.0.0.1');
  try {
    await checkShop(app);
    expect(await app.get(Invoices).render(new Date(0))).toEqual({ due: new Date(0) });
  } finally {
    await app.close();
  }
}, 60_000);
