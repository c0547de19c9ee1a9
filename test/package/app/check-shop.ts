import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import type { INestApplication, ModuleMetadata } from '@nestjs/common';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Shop } from './shop.js';

export function createApp(metadata: ModuleMetadata, cors: object = {}): Promise<INestApplication> {
  @Module(metadata)
  class AppModule {}

  const adapter = process.env.ADAPTER === 'fastify' ? new FastifyAdapter() : new ExpressAdapter();
  return NestFactory.create(AppModule, adapter, {
    logger: ['error'],
    abortOnError: false,
    cors,
  });
}

export function program(main: () => Promise<void>): void {
  void main().then(() => console.log(`Passed on Node ${process.version}`));
}

export function clientOf(url: string) {
  return async (route: string, headers = {}, body?: string) => {
    const [method, path] = route.split(' ');
    const response = await fetch(url + path, { method, headers, body });
    const text = await response.text();
    const json = response.headers.get('content-type')?.includes('json') && JSON.parse(text);
    const retryAfter = response.headers.get('retry-after');
    const allowedOrigin = response.headers.get('access-control-allow-origin');
    return { status: response.status, retryAfter, allowedOrigin, text, json };
  };
}

/** Each step leans on a part of Nest that a new version could change. */
export async function checkShop(app: INestApplication): Promise<void> {
  const call = clientOf(await app.getUrl());
  const status = async (...args: Parameters<typeof call>) => (await call(...args)).status;
  const as = (user: string) => ({ 'x-user': user });

  assert.equal(await status('POST /items/1'), 201);
  assert.equal(await status('POST /items/2'), 201);
  // Had the body been parsed, the answer would be 400.
  const early = await call('POST /items/3', { 'content-type': 'application/json' }, '{');
  assert.deepEqual([early.status, early.json.error], [429, 'rate_limited']);
  assert.ok(Number(early.retryAfter) >= 1);
  assert.equal(early.allowedOrigin, '*');
  assert.equal(await status('POST /items/open'), 201);

  assert.equal(await status('GET /profile', as('a')), 200);
  assert.equal(await status('GET /profile', as('a')), 429);
  assert.equal(await status('GET /profile', as('b')), 200);

  for (const user of ['a', 'b']) {
    assert.deepEqual((await call('POST /payments', as(user))).json, { user, hasSignal: true });
  }
  assert.equal(await status('POST /payments'), 500);
  assert.equal(await status('POST /payments'), 500);
  const open = await call('POST /payments', as('c'));
  assert.deepEqual([open.status, open.json], [503, { own: true }]);
  assert.ok(Number(open.retryAfter) >= 1);

  assert.deepEqual((await call('GET /flaky')).json, { attempts: 2 });

  assert.equal(await status('POST /jobs'), 202);
  const waiting = await call('POST /jobs');
  assert.equal(waiting.status, 202);
  assert.equal((await call('POST /jobs')).json.error, 'queue_full');
  app.get(Shop).openGate();
  const job = async () => (await call(`GET /jobs/${waiting.json.jobId}`)).json;
  for (let tries = 0; tries < 500 && (await job()).state !== 'completed'; tries++) await sleep(20);
  assert.equal((await job()).result, 'done');
}
