// What the scenes are played on. Every server is the drill's own, on loopback.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { pathToFileURL } from 'node:url';
import { provideRedisServer } from '../lib/redis-server.js';
import { startSample } from '../lib/sample-process.js';
import { clientOf } from './client.js';
import { until } from './waiting.js';

const INSTANCES = 3;
// The drill plays the proxy, which lets one machine be several clients.
const BEHIND_PROXY = { TRUST_PROXY: 'loopback' };

const running = [];
let addresses = 0;

/** From a range that is kept for documentation. It is only ever written in a header. */
export const newAddress = () => `203.0.113.${++addresses}`;

export const stopAll = () => Promise.all(running.splice(0).map((server) => server.stop()));

process.on('exit', () => void stopAll());

export async function start(mainFile, settings) {
  const sample = await startSample([mainFile], { ...BEHIND_PROXY, ...settings });
  running.push(sample);
  return sample.url;
}

/** One instance, with its state in memory. */
export async function startInstance(mainFile) {
  const url = await start(mainFile, {});
  console.log(`\nOne instance is at ${url}. Watch ${url}/dashboard`);
  return { newClient: () => clientOf(url, newAddress()) };
}

async function startRedis() {
  provideRedisServer();
  await import('../../test/support/source-loader.js');
  const { RedisServer } = await import('../../test/support/redis-server.ts');
  const redis = await RedisServer.start();
  running.push(redis);
  return redis.url;
}

/** Three instances that share one Redis and one chat provider. */
export async function startFleet(mainFile) {
  const built = (path) => import(new URL(path, pathToFileURL(mainFile)));
  const { Provider, PROVIDER_LIMITS } = await built('chat/provider.js');
  const { PLANS } = await built('chat/plan.guard.js');
  const { JwtService } = await import('@nestjs/jwt');
  const provider = await new Provider().listen();
  const secret = randomUUID();
  const settings = {
    REDIS_URL: await startRedis(),
    PROVIDER_URL: provider.url,
    JWT_SECRET: secret,
    DASHBOARD_PASSWORD: secret,
  };
  const urls = [];
  while (urls.length < INSTANCES) urls.push(await start(mainFile, settings));

  /** One client's view of each instance. */
  const clientsOf = (headers, address = newAddress()) =>
    urls.map((url) => clientOf(url, address, headers));
  for (const client of clientsOf()) {
    await until(async () => {
      const { body } = await client.call('GET /health/ready');
      assert.deepEqual(body.details.resilience.stores, { redis: 'up' });
    });
  }
  console.log(`\nThree instances share one Redis. Watch ${urls[0]}/dashboard (password ${secret})`);

  const jwt = new JwtService({ secret });
  return {
    provider,
    limits: PROVIDER_LIMITS,
    plan: PLANS.member,
    newClients: () => clientsOf(),
    operators: clientsOf({
      authorization: `Basic ${btoa(`on-call:${secret}`)}`,
      accept: 'application/json',
    }),
    /** A member that has spent nothing yet. `user` is its name at the provider. */
    newTenant() {
      const sub = randomUUID();
      const clients = clientsOf({ authorization: `Bearer ${jwt.sign({ sub })}` }, '198.51.100.1');
      return { user: `user:${sub}`, at: (index) => clients[index % INSTANCES] };
    },
  };
}
