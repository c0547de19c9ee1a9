// Plays a short incident and saves docs/images/dashboard.png:
//   node --import ./test/support/source-loader.js test/browser/screenshot.ts
import { Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Backpressure, CircuitBreaker, RateLimit, ResilienceModule } from 'nestjs-breakwater';
import { ResilienceDashboardModule } from 'nestjs-breakwater/dashboard';
import { sleep } from '../support/wait.js';
import { launchChromium } from './chromium.js';

@Injectable()
class Shop {
  @RateLimit({ name: 'search', limit: 40, window: '1s' })
  async search() {}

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

  @Backpressure({ name: 'emails' })
  async email() {
    await sleep(150);
  }
}

@Module({
  imports: [ResilienceModule.forRoot(), ResilienceDashboardModule.forRoot({ public: true })],
  providers: [Shop],
})
class AppModule {}

const app = await NestFactory.create(AppModule, { logger: false });
await app.listen(0, '127.0.0.1');
const browser = await launchChromium();
const page = await browser.newPage({ viewport: { width: 1280, height: 720 } });
await page.goto(`${await app.getUrl()}/dashboard`);

const shop = app.get(Shop);
for (let tick = 0; tick < 450; tick++) {
  const searches = Array.from({ length: tick > 100 ? 10 + tick / 20 : 2 }, () => shop.search());
  const others = [shop.pay(tick > 250), shop.load(), shop.export(tick > 150 ? 900 : 200)];
  void Promise.allSettled([...searches, ...others, shop.email()]);
  await sleep(100);
}
await page.locator('small').evaluate((instance) => (instance.style.visibility = 'hidden'));
await page.screenshot({ path: 'docs/images/dashboard.png', fullPage: true });
await browser.close();
process.exit();
