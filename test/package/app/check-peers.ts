// If @nestjs/microservices loads before the core, Nest 11 attaches no gateway.
import '@nestjs/core';
import assert from 'node:assert/strict';
import type { AddressInfo, Server } from 'node:net';
import type { INestApplication, INestMicroservice } from '@nestjs/common';
import { ClientProxyFactory, Transport } from '@nestjs/microservices';
import { DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { metrics } from '@opentelemetry/api';
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import { Queue } from 'bullmq';
import { Redis } from 'ioredis';
import { limitDepth } from 'nestjs-breakwater/bullmq';
import { documentRefusals } from 'nestjs-breakwater/swagger';
import { FaultInjector, ResilienceTestingModule } from 'nestjs-breakwater/testing';
import { firstValueFrom } from 'rxjs';
import { io } from 'socket.io-client';
import { checkHookOrder } from './check-hooks.js';
import { checkShop, clientOf, createApp } from './check-shop.js';
import { Invoices, peersApp, prefix } from './peers-app.js';

class Reader extends MetricReader {
  protected async onForceFlush() {}
  protected async onShutdown() {}
}

async function checkRedis(app: INestApplication) {
  const due = new Date();
  assert.deepEqual(await app.get(Invoices).render(due), { due });
  app.get(FaultInjector).fail('invoices');
  await assert.rejects(app.get(Invoices).render(due), /Injected failure/);

  const redis = new Redis(process.env.REDIS_URL!);
  assert.notDeepEqual(await redis.keys(`${prefix}*items*`), []);
  assert.notDeepEqual(await redis.keys(`${prefix}*invoices*`), []);
  redis.disconnect();
}

async function checkOwnQueue() {
  const connection = { host: '127.0.0.1', port: Number(new URL(process.env.REDIS_URL!).port) };
  const queue = limitDepth(new Queue(prefix, { connection }), 1);
  await queue.add('mail', {});
  await assert.rejects(queue.add('mail', {}), { code: 'queue_full' });
  await queue.close();
}

async function checkGateway(url: string) {
  const socket = io(url, { transports: ['websocket'] });
  const say = (answer: string) =>
    new Promise((resolve) => socket.once(answer, resolve).emit('say'));
  assert.equal(await say('said'), true);
  assert.match(JSON.stringify(await say('exception')), /rate_limited/);
  socket.close();
}

async function checkMessages(service: INestMicroservice) {
  const { port } = service.unwrap<Server>().address() as AddressInfo;
  const options = { host: '127.0.0.1', port };
  const client = ClientProxyFactory.create({ transport: Transport.TCP, options });
  assert.equal(await firstValueFrom(client.send('ping', {})), 'pong');
  await assert.rejects(firstValueFrom(client.send('ping', {})), { error: 'rate_limited' });
  client.close();
}

async function checkEntryPoints(app: INestApplication, reader: Reader) {
  const call = clientOf(await app.getUrl());
  const ready = await call('GET /ready');
  assert.equal(ready.status, 200);
  assert.deepEqual(ready.json.details.resilience.circuits, { payments: 'open' });
  assert.match((await call('GET /metrics')).text, /policy="items",code="rate_limited"} 1/);
  assert.match(JSON.stringify(await reader.collect()), /"items"/);
  for (const path of ['/dashboard', '/dashboard/']) {
    assert.match((await call(`GET ${path}`)).text, /<html/);
  }

  const about = new DocumentBuilder().build();
  const { paths } = documentRefusals(app, () => SwaggerModule.createDocument(app, about));
  assert.ok(paths['/items/{id}'].post?.responses['429']);
}

export async function checkPeers() {
  const reader = new Reader();
  metrics.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }));
  const imports = [...peersApp.imports, ResilienceTestingModule.forRoot()];
  const app = await createApp({ ...peersApp, imports });
  const options = { host: '127.0.0.1', port: '0' };
  const service = app.connectMicroservice({ transport: Transport.TCP, options });
  await app.startAllMicroservices();
  await app.listen(0, '127.0.0.1');

  await checkShop(app);
  await checkRedis(app);
  await checkGateway(await app.getUrl());
  await checkMessages(service);
  await checkEntryPoints(app, reader);
  await app.close();
  await checkHookOrder({ redis: process.env.REDIS_URL, prefix, storeTimeout: '5s' });
  await checkOwnQueue();
}
