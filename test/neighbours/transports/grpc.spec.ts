import { fileURLToPath } from 'node:url';
import { status } from '@grpc/grpc-js';
import { afterEach, beforeEach, expect, it } from '@jest/globals';
import { Controller, Injectable } from '@nestjs/common';
import { ClientProxyFactory, GrpcMethod, Transport } from '@nestjs/microservices';
import {
  Backpressure,
  CircuitBreaker,
  CircuitRegistry,
  QueueRegistry,
  RateLimit,
  Retry,
} from 'nestjs-breakwater';
import { firstValueFrom, of } from 'rxjs';
import { bootApp, type TestApp } from '../../support/app.js';
import { freePort } from '../../support/free-port.js';
import { deferred, eventually } from '../../support/wait.js';

let app: TestApp;
let client: any;
let stock: any;
let released: ReturnType<typeof deferred>;

@Injectable()
class Warehouse {
  sent = 0;
  @CircuitBreaker({ name: 'warehouse' }) async count() {}
  @Retry({ attempts: 2 }) async ask() {
    this.sent++;
    return firstValueFrom(stock.limited({ id: 1 }));
  }
}

@Controller()
class Stock {
  constructor(private readonly warehouse: Warehouse) {}

  @GrpcMethod() @RateLimit({ limit: 1, window: '1s' }) limited(item: object) {
    return item;
  }
  @GrpcMethod() @RateLimit({ limit: 0, window: '1m' }) watch(item: object) {
    return of(item);
  }
  @GrpcMethod() broken() {
    return this.warehouse.count();
  }
  @GrpcMethod() @CircuitBreaker({ timeout: '20ms' }) async slow() {
    await released.promise;
  }
  @GrpcMethod() @Backpressure({ name: 'stock', concurrency: 1 }) async queued(item: object) {
    await released.promise;
    return item;
  }
}

beforeEach(async () => {
  released = deferred();
  const protoPath = fileURLToPath(new URL('stock.proto', import.meta.url));
  const options = {
    package: 'stock',
    protoPath,
    url: `127.0.0.1:${await freePort()}`,
    channelOptions: { 'grpc.enable_http_proxy': 0 },
  };
  const grpc = { transport: Transport.GRPC, options } as const;
  app = await bootApp({
    controllers: [Stock],
    providers: [Warehouse],
    prepare: (nest) => nest.connectMicroservice(grpc),
  });
  await app.app.startAllMicroservices();
  client = ClientProxyFactory.create(grpc);
  stock = client.getService('Stock');
});
afterEach(() => {
  released.resolve(undefined);
  client.close();
});

it.each([
  ['watch', 'RESOURCE_EXHAUSTED'],
  ['broken', 'UNAVAILABLE'],
  ['slow', 'DEADLINE_EXCEEDED'],
])('answers %s with %s and the time to wait', async (method, code) => {
  await app.get(CircuitRegistry).get('warehouse').forceOpen();
  const error: any = await firstValueFrom(stock[method]({})).catch((thrown) => thrown);
  expect(status[error.code]).toBe(code);
  expect(error.metadata.get('retry-after')).toEqual([expect.stringMatching(/^[1-9]\d*$/)]);
});

it('lets @Retry wait out a refusal', async () => {
  const warehouse = app.get(Warehouse);
  expect(await Promise.all([warehouse.ask(), warehouse.ask()])).toEqual([{ id: 1 }, { id: 1 }]);
  expect(warehouse.sent).toBe(3);
});

it('takes a cancelled call out of the queue', async () => {
  const holds = (running: number, depth: number) =>
    eventually(async () =>
      expect(await app.get(QueueRegistry).get('stock').stats()).toMatchObject({ running, depth }),
    );
  const first = firstValueFrom(stock.queued({ id: 1 }));
  await holds(1, 0);
  const second = stock.queued({ id: 2 }).subscribe({ error: () => {} });
  await holds(1, 1);
  second.unsubscribe();
  await holds(1, 0);
  released.resolve(undefined);
  expect(await first).toEqual({ id: 1 });
});
