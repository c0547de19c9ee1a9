import { existsSync, readFileSync, rmSync } from 'node:fs';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { dirname, join, resolve } from 'node:path';
import { afterAll, beforeAll, expect, it, jest } from '@jest/globals';
import { NestFactory } from '@nestjs/core';
import { QueueRegistry } from 'nestjs-breakwater';
import { bootApp } from '../../support/app.js';
import { blocksOf, PAGES, writeExamples } from '../../support/examples.js';
import { freePort } from '../../support/free-port.js';
import { send, statusesOf } from '../../support/http-client.js';
import { RedisServer } from '../../support/redis-server.js';
import { eventually } from '../../support/wait.js';

const EXAMPLES = resolve('.examples');
beforeAll(() => void writeExamples('README.md', EXAMPLES));
afterAll(() => rmSync(EXAMPLES, { recursive: true }));

it("the README's first example refuses the fourth call, with the body that it shows", async () => {
  const url = `http://127.0.0.1:${(process.env.PORT = `${await freePort()}`)}`;
  const create = NestFactory.create.bind(NestFactory);
  const created = jest
    .spyOn(NestFactory, 'create')
    .mockImplementation((module) => create(module, { logger: false }));
  await import(join(EXAMPLES, 'main.ts'));
  const app: any = await created.mock.results[0].value;
  try {
    await eventually(() => expect(app.getHttpServer().listening).toBe(true));
    expect(await statusesOf({ url }, 3, 'GET', '/products')).toEqual([200, 200, 200]);
    const shown = JSON.parse(blocksOf('README.md', 'json')[0]);
    const { body } = await send(url, 'GET', '/products');
    expect(body).toEqual({ ...shown, retryAfterSeconds: expect.closeTo(60, -1) });
  } finally {
    await app.close();
  }
});

it('its fleet example retries, opens its circuit and runs a durable job', async () => {
  const redis = await RedisServer.start();
  let calls = 0;
  const rates = createServer((_request, response) => {
    response.writeHead(++calls === 2 ? 200 : 500).end('1.25');
  });
  await once(rates.listen(0, '127.0.0.1'), 'listening');
  process.env.REDIS_URL = redis.url;
  process.env.RATES_URL = `http://127.0.0.1:${(rates.address() as AddressInfo).port}`;
  try {
    const { FleetModule } = await import(join(EXAMPLES, 'fleet.module.ts'));
    const { Billing } = await import(join(EXAMPLES, 'billing.ts'));
    const app = await bootApp({ imports: [FleetModule], resilience: false });
    const billing = app.get(Billing);
    expect(await billing.exchangeRate('EUR')).toBe(1.25);
    await eventually(() =>
      expect(billing.exchangeRate('EUR')).rejects.toMatchObject({ code: 'circuit_open' }),
    );
    expect(await billing.renderInvoice('order 7')).toBe('Invoice for order 7');
    expect(await app.get(QueueRegistry).get('invoices').stats()).toMatchObject({ durable: true });
    await app.close();
  } finally {
    rates.close().closeAllConnections();
    await redis.stop();
  }
});

it.each(PAGES)('every link in %s leads to a file and a heading', (page) => {
  const anchorsOf = (file: string) =>
    Array.from(readFileSync(file, 'utf8').matchAll(/^#+ (.*)/gm), ([, title]) =>
      title
        .toLowerCase()
        .replace(/[^\w -]/g, '')
        .replaceAll(' ', '-'),
    );
  const links = readFileSync(page, 'utf8').matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)/g);
  const broken = [...links].filter(([, path, anchor]) => {
    const file = path ? join(dirname(page), path) : page;
    return !existsSync(file) || (anchor && !anchorsOf(file).includes(anchor));
  });
  expect(broken.map(([link]) => link)).toEqual([]);
});

it('the README lists every page of the manual', () => {
  const manual = readFileSync('README.md', 'utf8').split('## Manual')[1];
  const pages = PAGES.filter((page) => dirname(page) === 'docs');
  expect(pages.filter((page) => !manual.includes(`(${page})`))).toEqual([]);
});

it('every file that the architecture page names exists', () => {
  const page = readFileSync('docs/architecture.md', 'utf8');
  const paths = Array.from(page.matchAll(/`([\w./-]+\.ts)`/g), ([, path]) => path);
  const roots = ['.', 'libs/resilience/src', 'libs/resilience/src/nest/transports'];
  expect(paths.length).toBeGreaterThan(20);
  expect(paths.filter((path) => !roots.some((root) => existsSync(join(root, path))))).toEqual([]);
});
