// The CPU of a protected JSON call to another service, alone and as part of a gateway's request.
import assert from 'node:assert/strict';
import { NestFactory } from '@nestjs/core';
import { ResilienceModule, UpstreamRegistry } from 'nestjs-breakwater';
import { RedisServer } from '../../../test/support/redis-server.js';
import { Process } from '../process.js';
import { callsPerSecond, compare, cpuMicroseconds, inRounds, median, warmUp } from '../compare.js';
import type { Row } from '../compare.js';
import { Contender, CPU, PEERS, type Probe } from '../http/contender.js';
import * as clients from '../outgoing/clients.js';
import type { InventoryCommands } from '../outgoing/inventory.js';

const CALLS = 3200;
const CALLERS = 32;
const ITEMS: Probe = { method: 'GET', status: 200 };

type Inventory = Process<InventoryCommands>;

/** Each contender must give the right answer after a failure, which takes a retry. */
async function checkAnswer(inventory: Inventory, call: () => Promise<unknown>): Promise<void> {
  await inventory.ask('fail', 1);
  assert.deepEqual(await call(), clients.STOCK);
}

async function microsecondsForCall(client: clients.Client): Promise<number> {
  const call = () => client('/stock/7');
  await warmUp(() => callsPerSecond(CALLS / 10, CALLERS, call));
  return (await cpuMicroseconds(() => callsPerSecond(CALLS, CALLERS, call))) / CALLS;
}

async function* oneCall(inventory: Inventory, url: string): AsyncIterable<Row> {
  const module = ResilienceModule.forRoot({ upstreams: { inventory: { url } } });
  const app = await NestFactory.createApplicationContext(module, { logger: false });
  const upstream = app.get(UpstreamRegistry).get('inventory');
  const contenders = Object.entries({
    json: clients.byJson(upstream),
    fetch: clients.byFetch(upstream),
    'fetch with cockatiel': clients.fetchWithCockatiel(url),
    'axios, axios-retry and opossum': clients.axiosWithOpossum(url),
    'undici with cockatiel': clients.undiciWithCockatiel(url),
  });
  for (const [, client] of contenders) await checkAnswer(inventory, () => client('/stock/7'));
  const samples = await inRounds(
    Object.fromEntries(
      contenders.map(([name, client]) => [name, () => microsecondsForCall(client)]),
    ),
    5,
  );
  await app.close();
  for (const [name, costs] of Object.entries(samples)) {
    console.error(`${name}: ${median(costs).toFixed(1)} µs`);
  }

  const peers = ['fetch with cockatiel', 'axios, axios-retry and opossum'];
  for (const [ours, target] of Object.entries({ json: 2, fetch: 0.9 })) {
    const title = `A protected outgoing call, by ${ours}`;
    yield compare(samples, {
      case: title,
      target,
      unit: 'µs of CPU',
      better: 'lower',
      ours,
      peers,
    });
  }
}

async function wholeRequest(inventory: Inventory, platform: string): Promise<Row> {
  const ours = 'ours, as a gateway';
  const names = [ours, 'throttler, fetch and cockatiel', 'throttler, axios and opossum'];
  const apps = await Contender.start(platform, ...names);
  for (const app of apps.values()) {
    await checkAnswer(inventory, async () => {
      const response = await app.fetch();
      assert.ok(Number(response.headers.get('x-ratelimit-remaining')) > 0);
      return response.json();
    });
  }
  const cost = async (app: Contender): Promise<number> => app.cpuPerRequest(ITEMS, CALLS);
  const samples = await inRounds(
    Object.fromEntries([...apps].map(([name, app]) => [name, () => cost(app)])),
    5,
  );
  await Contender.stop(apps.values());
  return compare(samples, {
    ...CPU,
    case: `A whole gateway request, ${platform}`,
    target: 2,
    ours,
  });
}

export default async function* (): AsyncIterable<Row> {
  const inventory = await Process.start<InventoryCommands>('outgoing/inventory.js');
  const redis = await RedisServer.start();
  try {
    const url = await inventory.ask('open', clients.STOCK);
    yield* oneCall(inventory, url);
    // The gateways' process inherits these.
    Object.assign(process.env, { BENCH_INVENTORY_URL: url, BENCH_REDIS_URL: redis.url });
    for (const platform of Object.keys(PEERS)) yield await wholeRequest(inventory, platform);
  } finally {
    await Promise.all([inventory.kill(), redis.stop()]);
  }
}
