import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { createServer } from 'node:http';
import { once } from 'node:events';
import { ResilienceControl, UpstreamRegistry } from 'nestjs-breakwater';
import type { Browser } from 'playwright-core';
import { ADAPTERS } from '../support/app.js';
import { statusesOf } from '../support/http-client.js';
import { Shop } from '../support/observed-app.js';
import { answer, startReplica } from '../support/replicas.js';
import { eventually, sleep } from '../support/wait.js';
import { bootFleet, bootWatched } from '../support/watched-fleet.js';
import { launchChromium } from './chromium.js';

const PATIENCE_MS = 20_000;
const TEST_MS = 120_000;

let browser: Browser;
beforeAll(async () => {
  browser = await launchChromium();
}, TEST_MS);
afterAll(() => browser?.close());

async function open(url: string, width = 1400) {
  const context = await browser.newContext({
    viewport: { width, height: 900 },
    httpCredentials: { username: 'on-call', password: 'secret' },
  });
  const page = await context.newPage();
  const errors: string[] = [];
  const requested = new Set<string>();
  page.on('pageerror', (error) => errors.push(String(error)));
  page.on('console', (line) => /Content Security/.test(line.text()) && errors.push(line.text()));
  page.on('request', (request) => requested.add(request.url()));
  await page.goto(url);
  const shows = (selector: string, text: string | RegExp) =>
    eventually(async () => {
      const texts = await page.locator(selector).allInnerTexts();
      expect(texts.join('\n').replaceAll('\u00a0', ' ')).toMatch(text);
    }, PATIENCE_MS);
  /** Presses a row's button, fills in the dialog and confirms it. */
  async function act(row: string, label: string, fields = {}) {
    await page.locator(row).getByRole('button', { name: label, exact: true }).click();
    for (const [name, value] of Object.entries<string>(fields))
      await page.fill(`[name=${name}]`, value);
    await page.locator('dialog .primary').click();
  }
  const refreshes = async (count: number) => {
    while (count--) await page.waitForResponse(url);
  };
  return { page, errors, requested, shows, act, refreshes };
}

const row = (key: string) => `tbody[data-key^="${key}"]`;

it(
  'follows an incident on three instances, and acts on it',
  async () => {
    const { apps, proxy, redis } = await bootFleet();
    const url = `${apps[0].url}/dashboard`;
    const { page, errors, requested, shows, act } = await open(url);
    await shows('header', /All clear[^]*3 instances · \d\d:\d\d:\d\d$/);

    const flood = { from: '127.0.0.2' };
    for (const app of apps) await statusesOf(app, 4, 'GET', '/search', flood);
    await shows('h1', 'Refusing calls');
    await shows('figcaption', 'search');
    await page.locator(row('search/127.0.0.2')).getByRole('button').click();
    await shows('dialog', 'Ban address 127.0.0.2 on every instance?');
    await page.getByRole('button', { name: 'Cancel' }).click();
    expect(await apps[0].get(ResilienceControl).bans()).toEqual([]);
    await act(row('search/127.0.0.2'), 'Ban', { for: '10m', reason: 'Flooding' });
    await shows(row('address/127.0.0.2'), 'By on-call (127.0.0.1): Flooding');
    await eventually(async () =>
      expect((await apps[2].request('GET', '/products', flood)).status).toBe(429),
    );
    await act(row('address/127.0.0.2'), 'Unban');

    await act(row('rateLimits/search'), 'Override', { limit: 'many' });
    await shows('dialog [role=alert]', 'limit must be');
    await page.fill('[name=limit]', '50');
    await page.keyboard.press('Enter');
    await shows(row('rateLimits/search'), '50/1h');
    await eventually(async () =>
      expect((await apps[1].request('GET', '/search', flood)).status).toBe(200),
    );
    await act('tbody:has-text("search (limit")', 'Revert');
    await shows(row('rateLimits/search'), '2/1h');

    await apps[1].request('POST', '/payments?fail');
    await shows(
      `${row('circuits/payments')}.bad`,
      /open on 1 of 3[^]*failed in a row\. It will probe in/,
    );
    await act(row('circuits/payments'), 'Reset');
    await shows(`${row('circuits/payments')}.ok`, 'closed');
    await act(row('circuits/database'), 'Open');
    await shows('header.bad', /Not ready\s+Circuit database is open/);
    await act(row('circuits/database'), 'Reset');

    await apps[2].office.mail('a');
    await shows(row('mail/'), 'The mail server is away');
    apps[2].office.mailError = undefined;
    await act(row('queues/mail'), 'Pause');
    await shows('header', 'Queue mail is paused');
    await act(row('mail/'), 'Retry');
    await act(row('queues/mail'), 'Resume');
    await eventually(() => expect(apps[2].office.mailed).toEqual(['a']));
    await shows(
      '[aria-label=Timeline]',
      /Resumed the queue mail after .*, by on-call[^]*Circuit database is open: manual \(3 instances\)/,
    );

    await proxy.stop();
    await shows('header.bad', 'No answer from 1 instance');
    await shows('[aria-label=Instances] .bad', 'silent');
    await redis.stop();
    await shows('header.bad', /Store redis is down[^]*This instance alone/);
    await apps[0].close();
    await shows('header', /No answer\s+The server cannot be reached\s+The figures below are from/);
    await shows('main.stale', 'payments');
    expect(errors).toEqual([]);
    expect([...requested]).toEqual([url]);
    await page.close();
  },
  TEST_MS,
);

it.each(ADAPTERS)(
  'works under a prefix, a trailing slash and a guard that reads the query, on %s',
  async (adapter) => {
    let token = 'ops';
    const guard = { canActivate: (context) => context.getArgByIndex(0).query.token === token };
    const app = await bootWatched(
      { guard, actions: true },
      { adapter, prepare: (app) => app.setGlobalPrefix('api/v1') },
    );
    const { page, shows, act } = await open(`${app.url}/api/v1/dashboard/?token=ops`);
    await act(row('queues/mail'), 'Pause');
    await shows('header', 'Queue mail is paused');
    token = 'another';
    await shows('header', 'reload the page to sign in');
    await page.close();
  },
  TEST_MS,
);

it(
  "keeps the selection, the focus and each line's colour, and announces only changes",
  async () => {
    const app = await bootWatched();
    const { page, shows, refreshes } = await open(`${app.url}/dashboard`);
    const colourOf = (name: string) =>
      page.locator(`figcaption span:has-text("${name}") b`).getAttribute('style');
    await statusesOf(app, 9, 'GET', '/search');
    await shows('figcaption', 'search');
    const colour = await colourOf('search');
    await page.locator(`${row('rateLimits/search')} button`).focus();
    await page
      .locator(`${row('rateLimits/search')} [data-label=Refused] span`)
      .evaluate((cell) => getSelection().selectAllChildren(cell));

    // This one comes before it, in the table and in the chart.
    await statusesOf(app, 3, 'GET', '/account', { headers: { 'x-user': 'u-1' } });
    await statusesOf(app, 3, 'GET', '/search');
    await shows('figcaption', 'account');
    expect(await colourOf('search')).toBe(colour);
    expect(await colourOf('account')).not.toBe(colour);
    expect(await page.evaluate(() => String(getSelection()))).toBe('7');
    expect(await page.locator(`${row('rateLimits/search')} button:focus`).count()).toBe(1);

    const changes = await page.locator('[aria-live]').evaluateHandle((region) => {
      const seen: string[] = [];
      new MutationObserver(() => seen.push(region.textContent)).observe(region, {
        subtree: true,
        childList: true,
        characterData: true,
      });
      return seen;
    });
    const before = await page.locator('[aria-live]').evaluate((region) => region.textContent);
    await statusesOf(app, 20, 'GET', '/search');
    await refreshes(3);
    const texts = [before, ...(await changes.jsonValue())];
    expect(texts.filter((text, index) => text === texts[index - 1] || /\d/.test(text))).toEqual([]);
    await page.close();
  },
  TEST_MS,
);

it(
  'bans only what was meant, and says so beside the button for a while',
  async () => {
    const app = await bootWatched();
    await app.request('GET', '/account');
    const { page, shows, act } = await open(`${app.url}/dashboard`, 700);
    await shows(row('account/127.0.0.1'), 'address');
    expect(await page.locator(`${row('account/127.0.0.1')} button`).allInnerTexts()).toEqual([
      'Ban',
    ]);

    const clients = 'section:has([aria-label="Most refused clients"])';
    await act(clients, 'Ban a client', { user: ' u-1 ', for: '30' });
    await shows('dialog [role=alert]', 'for needs a unit, as in 30s, 30m, 30h or 30d');
    await page.fill('[name=for]', '30m');
    await page.keyboard.press('Enter');
    await shows('[role=status]', /^Banned user u-1 for 30 min$/);
    expect(await app.get(ResilienceControl).bans()).toMatchObject([{ user: 'u-1' }]);

    // This action removes its own row, far down the page.
    const unban = page.locator(row('user/u-1')).getByRole('button');
    await unban.click();
    const button = await unban.boundingBox();
    await page.locator('dialog .primary').click();
    await shows('[role=status]', /^Lifted the ban on user u-1$/);
    const notice = await page.locator('.outcome').boundingBox();
    expect(await page.evaluate('scrollY')).toBeGreaterThan(100);
    expect(Math.abs(notice.y - button.y)).toBeLessThan(50);
    expect(Math.abs(notice.x + notice.width - button.x - button.width)).toBeLessThan(50);
    await shows('[role=status]', /^$/);
    await page.close();
  },
  TEST_MS,
);

it(
  "shows today's values in an override, and warns of a limit that varies",
  async () => {
    const rateLimits = { plans: { limit: () => 100, window: '1m', block: '10m' } };
    const app = await bootWatched(undefined, { resilience: { rateLimits } });
    const { page, shows, act } = await open(`${app.url}/dashboard`);
    await page.locator(`${row('rateLimits/plans')} button`).click();
    await shows('dialog', /limit varies today.*replaces it for everyone[^]*block\s+now 10 min/);
    await page.keyboard.press('Escape');

    await act(row('rateLimits/search'), 'Override', { limit: '7', for: '2h' });
    await shows('[role=status]', 'Overrode rate limit search (limit 7) for 2 h');
    await shows(row('rateLimits/search'), '7/1h');
    await page.locator(`${row('rateLimits/search')} button`).click();
    await shows('dialog', /limit\s+now 7/);
    expect(await page.locator('dialog .warn').count()).toBe(0);
    await page.close();
  },
  TEST_MS,
);

it(
  'shows which URL of an upstream is out',
  async () => {
    const [dead, alive] = [await startReplica(answer(500)), await startReplica()];
    const circuit = { consecutiveFailures: 1, resetTimeout: '1m' };
    const stock = { url: [dead.url, alive.url], balance: 'in-order' as const, circuit };
    const app = await bootWatched(undefined, { resilience: { upstreams: { stock } } });
    await app.get(UpstreamRegistry).get('stock').json('/');
    const { page, shows } = await open(`${app.url}/dashboard`);
    await shows('header.warn', /Degraded\s+A URL of upstream stock is out of service/);
    await shows('[aria-label=Upstreams] .bad', new RegExp(`open[^]*${dead.url}`));
    await shows('[aria-label=Upstreams] .ok', new RegExp(`healthy[^]*${alive.url}`));
    await page.close();
  },
  TEST_MS,
);

it(
  'puts new rows in their place under the pointer, and says when it holds the order',
  async () => {
    const app = await bootWatched();
    const control = app.get(ResilienceControl);
    await control.pause('mail');
    const { page, shows } = await open(`${app.url}/dashboard`);
    await page.locator('[aria-label=Timeline] tbody').hover();
    await control.resume('mail');
    await shows('[aria-label=Timeline]', /Resumed[^]*Paused/);
    expect(await page.locator('caption').count()).toBe(0);

    await page
      .locator(`${row('queues/mail')} button`)
      .first()
      .focus();
    await control.pause('printer');
    await shows('[aria-label=Queues]', /Rows keep their order[^]*exports[^]*mail[^]*printer/);
    await page.locator('h1').click();
    await shows('[aria-label=Queues]', /^Queue[^]*printer[^]*exports[^]*mail/);
    expect(await page.locator('caption').count()).toBe(0);
    await page.close();
  },
  TEST_MS,
);

it(
  'says what it leaves out, and that it is stale however far it is scrolled',
  async () => {
    const app = await bootWatched({ public: true });
    for (let job = 0; job < 25; job++) await app.office.mail('a');
    const { page, shows } = await open(`${app.url}/dashboard`, 700);
    await shows('main', 'This page is public, so it lists no clients');
    await page.getByRole('button', { name: 'Show more' }).click();
    await eventually(async () =>
      expect(await page.locator('[aria-label="Failed jobs"] tbody').count()).toBe(25),
    );

    await page.locator('section').last().scrollIntoViewIfNeeded();
    await app.close();
    await shows('h1', 'No answer');
    expect(await page.evaluate('scrollY')).toBeGreaterThan(500);
    expect((await page.locator('header').boundingBox()).y).toBe(0);
    await shows('section:last-child', /As of \d\d:\d\d:\d\d/);
    await page.close();
  },
  TEST_MS,
);

it(
  "shows a client's markup as text, and splits no word or number at 360 px",
  async () => {
    const markup = '<img src=x onerror=alert(1)>';
    const app = await bootWatched();
    app.office.mailError = markup;
    await app.office.mail('a');
    await app.request('GET', '/account', { headers: { 'x-user': markup } });
    await app.request('POST', '/payments?fail');
    const exports = Promise.allSettled([1, 2].map(() => app.get(Shop).export()));
    await sleep(1100);
    const { page, errors, shows, act } = await open(`${app.url}/dashboard`, 360);
    await shows('[aria-label="Failed jobs"]', markup);
    await act('[aria-label="Most refused clients"]', 'Ban', { reason: markup });
    await shows('[aria-label=Timeline]', markup);

    const split = await page.evaluate(() => {
      const walker = document.createTreeWalker(
        document.querySelector('main'),
        NodeFilter.SHOW_TEXT,
      );
      const found = [];
      while (walker.nextNode()) {
        const node = walker.currentNode;
        // A figure and its unit count as one word.
        for (const word of node.textContent.matchAll(/[\w.,%\u00a0]+/g)) {
          const range = new Range();
          range.setStart(node, word.index);
          range.setEnd(node, word.index + word[0].length);
          if (range.getClientRects().length > 1) found.push(word[0]);
        }
      }
      return found;
    });
    expect(split).toEqual([]);
    expect(await page.evaluate('document.documentElement.scrollWidth')).toBe(360);
    expect(await page.locator('img').count()).toBe(0);
    expect(errors).toEqual([]);
    app.get(Shop).exportsMayEnd.resolve();
    await exports;
    await page.close();
  },
  TEST_MS,
);

it(
  "takes no action from another site's page, though the browser is signed in",
  async () => {
    const app = await bootWatched(undefined, {
      prepare: (app) => app.enableCors({ origin: true, credentials: true }),
    });
    const other = createServer((_request, response) => response.end('Another site'));
    await once(other.listen(0, '127.0.0.1'), 'listening');
    const url = `${app.url}/dashboard`;
    const { page, shows } = await open(url);
    await shows('main', 'mail');
    await page.goto(`http://127.0.0.1:${(other.address() as any).port}`);
    const status = await page.evaluate(async (url) => {
      const body = JSON.stringify({ action: 'pause', target: 'mail' });
      const headers = { 'content-type': 'application/json' };
      return (await fetch(url, { method: 'POST', credentials: 'include', headers, body })).status;
    }, url);
    await page.close();
    other.close();
    expect(status).toBe(403);
    expect(await app.get(ResilienceControl).history()).toEqual([]);
  },
  TEST_MS,
);
