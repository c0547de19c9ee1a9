import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { Controller, Get } from '@nestjs/common';
import { RateLimit } from 'nestjs-breakwater';
import { ResilienceDashboardModule } from 'nestjs-breakwater/dashboard';
import type { Browser } from 'playwright-core';
import { ADAPTERS } from '../support/app.js';
import { statusesOf } from '../support/http-client.js';
import { bootShop, fillQueue, Shop } from '../support/observed-app.js';
import { eventually } from '../support/wait.js';
import { launchChromium } from './chromium.js';

let browser: Browser;
beforeAll(async () => {
  browser = await launchChromium();
});
afterAll(() => browser?.close());

async function open(url: string) {
  const page = await browser.newPage();
  const errors: string[] = [];
  const requested = new Set<string>();
  page.on('pageerror', (error) => errors.push(String(error)));
  page.on('console', (line) => line.type() === 'error' && errors.push(line.text()));
  page.on('request', (request) => requested.add(request.url()));
  await page.goto(url);
  const shows = (selector: string, text: string | RegExp) =>
    eventually(async () => {
      expect((await page.locator(selector).allInnerTexts()).join('\n')).toMatch(text);
    });
  return { page, errors, requested, shows };
}

it.each(ADAPTERS)('follows an incident, under a prefix and a guard, on %s', async (adapter) => {
  const guard = { canActivate: (context) => context.getArgByIndex(0).query.token === 'ops' };
  const app = await bootShop({
    adapter,
    imports: [ResilienceDashboardModule.forRoot({ guard })],
    prepare: (app) => app.setGlobalPrefix('api/v1'),
  });
  const url = `${app.url}/api/v1/dashboard?token=ops`;
  const { page, errors, requested, shows } = await open(url);
  await shows('h1', 'All clear');

  await statusesOf(app, 12, 'GET', '/api/v1/products');
  await app.request('POST', '/api/v1/payments?fail');
  const finish = fillQueue(app.get(Shop));
  await shows('header', /Degraded[^]*Circuit payments is open[^]*Queue exports is full/);
  await shows('tr', /products\s+rate_limited\s+\S+\s+10/);
  await shows('tr.bad', /payments\s+open[^]*exports\s+2 of 2/);
  await shows('.u-legend', 'products (rate_limited)');
  const drawsLine = (canvas: any) => {
    const { data } = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
    return data.some((red, at) => at % 4 === 0 && data[at + 2] > red + 100 && data[at + 3] > 200);
  };
  expect(await page.locator('canvas').nth(2).evaluate(drawsLine)).toBe(true);
  expect(errors).toEqual([]);
  expect([...requested]).toEqual([url]);

  await finish();
  await app.close();
  await shows('h1', 'No answer');
  await page.close();
});

it('shows markup in a name as text, and fits a phone', async () => {
  const markup = '<img src=x onerror=alert(1)>';
  @Controller()
  class Odd {
    @Get('odd')
    @RateLimit({ limit: 0, window: '1m' })
    [markup]() {}
  }
  const imports = [ResilienceDashboardModule.forRoot({ public: true })];
  const app = await bootShop({ imports, controllers: [Odd] });
  await app.request('GET', '/odd');
  const { page, errors, shows } = await open(`${app.url}/dashboard/`);
  await page.setViewportSize({ width: 390, height: 800 });
  await shows('td', markup);
  await shows('.u-legend', markup);
  expect(await page.locator('img').count()).toBe(0);
  expect(await page.evaluate('document.documentElement.scrollWidth')).toBe(390);
  expect(errors).toEqual([]);
  await page.close();
});
