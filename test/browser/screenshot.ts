// Plays a short incident on three instances and saves docs/images/dashboard.png. Given a folder,
// it saves the whole page there too, wide and narrow:
//   node --import ./test/support/source-loader.js test/browser/screenshot.ts [folder]
import { syncBuiltinESMExports } from 'node:module';
import os from 'node:os';
import { Controller, Get, Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  Backpressure,
  CircuitBreaker,
  RateLimit,
  ResilienceControl,
  ResilienceModule,
} from 'nestjs-breakwater';
import { ResilienceDashboardModule } from 'nestjs-breakwater/dashboard';
import { send } from '../support/http-client.js';
import { RedisServer } from '../support/redis-server.js';
import { sleep } from '../support/wait.js';
import { launchChromium } from './chromium.js';

@Injectable()
class Shop {
  @CircuitBreaker({ name: 'payments' })
  async pay(fails: boolean) {
    await sleep(80);
    if (fails) throw new Error('The bank is away');
  }

  @CircuitBreaker({ name: 'database', critical: true })
  async load() {
    await sleep(6);
  }

  @Backpressure({ name: 'exports', concurrency: 4, maxDepth: 100, maxWait: '1m' })
  async export(ms: number) {
    await sleep(ms);
  }

  @Backpressure({ name: 'emails', respond: 'accepted', durable: false })
  async email(fails: boolean) {
    await sleep(150);
    if (fails) throw new Error('550 No such mailbox');
  }
}

@Controller()
class ShopController {
  @Get('search')
  @RateLimit({ name: 'search', limit: 10, window: '1s' })
  search() {}

  @Get('login')
  @RateLimit({ name: 'login', limit: 5, window: '1m' })
  login() {}
}

const redis = await RedisServer.start();
const instances = [];
for (const host of ['api-1', 'api-2', 'api-3']) {
  os.hostname = () => host;
  syncBuiltinESMExports();
  @Module({
    imports: [
      ResilienceModule.forRoot({ redis: redis.url, prefix: 'shop' }),
      ResilienceDashboardModule.forRoot({ guard: { canActivate: () => true }, actions: true }),
    ],
    controllers: [ShopController],
    providers: [Shop],
  })
  class AppModule {}
  const app = await NestFactory.create(AppModule, { logger: false });
  await app.listen(0, '127.0.0.1');
  instances.push({ app, shop: app.get(Shop), url: await app.getUrl() });
}

const browser = await launchChromium();
const page = await browser.newPage({ viewport: { width: 1400, height: 880 } });
await page.goto(`${instances[0].url}/dashboard`);

async function play(ticks: number, isBad: boolean) {
  for (let tick = 0; tick < ticks; tick++) {
    for (const [index, { shop, url }] of instances.entries()) {
      const floods = Array.from({ length: isBad ? 2 : 0 }, () =>
        send(url, 'GET', '/search', { from: '127.0.0.9' }),
      );
      const calls = [
        shop.pay(isBad && tick > 30),
        shop.load(),
        shop.export(isBad ? 1600 : 200),
        shop.email(isBad && tick === 9 && index === 1),
      ];
      const path = tick % 20 ? '/search' : '/login';
      void Promise.allSettled([
        ...floods,
        ...calls,
        send(url, 'GET', path, { from: `127.0.0.${2 + index}` }),
      ]);
    }
    await sleep(200);
  }
}

await play(50, false);
const control = instances[0].app.get(ResilienceControl);
await control.override(
  { rateLimits: { search: { limit: 12 } } },
  { by: 'on-call', reason: 'Launch day' },
);
await control.ban({ address: '203.0.113.0/24' }, { by: 'on-call', reason: 'Scraping' });
await play(120, true);
const { y, height } = await page.locator('section').nth(3).boundingBox();
const clip = { x: 0, y: 0, width: 1400, height: y + height + 10 };
await page.screenshot({ path: 'docs/images/dashboard.png', fullPage: true, clip });
const [folder] = process.argv.slice(2);
for (const width of folder ? [1400, 360] : []) {
  await page.setViewportSize({ width, height: 900 });
  await play(6, true);
  await page.screenshot({ path: `${folder}/dashboard-${width}.png`, fullPage: true });
}
await browser.close();
await redis.stop();
process.exit();
