import { inspect } from 'node:util';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { Redis } from 'ioredis';
import { Redis as Redis5 } from 'ioredis5';
import { connect } from '../../support/limiter-rig.js';
import { RedisServer } from '../../support/redis-server.js';
import { eventually } from '../../support/wait.js';
import { parseOptions } from '../../../libs/resilience/src/core/option-schemas.js';
import { RedisScript } from '../../../libs/resilience/src/redis/redis-script.js';
import { redisTargetSchema } from '../../../libs/resilience/src/redis/redis-target.js';

const COUNT = new RedisScript(`return { redis.call('INCRBY', KEYS[1], ARGV[1]), #ARGV }`);

let server: RedisServer;
beforeAll(async () => void (server = await RedisServer.start()));
afterAll(() => server.stop());

describe.each([
  [6, Redis],
  [5, Redis5],
])("the app's own client, ioredis %d", (major, Class) => {
  it('stays open', async () => {
    const own = new Class(server.url, { stringNumbers: true, enableOfflineQueue: false });
    const { redis } = await connect(own);
    expect(await redis.run(COUNT, [`open${major}`], [2])).toEqual([2, 1]);
    await redis.close();
    expect(await eventually(() => own.ping())).toBe('PONG');
    own.disconnect();
    await expect(redis.run(COUNT, ['closed'], [1])).rejects.toMatchObject({ mayHaveRun: false });
  });

  it('gives its keyPrefix and database, and stays lazy', async () => {
    const own = new Class(server.url, { keyPrefix: `v${major}:`, db: 3, lazyConnect: true });
    const { redis } = await connect(own);
    await redis.run(COUNT, [`${redis.prefix}:n`], [7]);
    expect(own.status).toBe('wait');
    expect(await own.get('test:n')).toBe('7');
    own.disconnect();
  });

  it('never shows a password', async () => {
    const own = new Class(server.url, {
      username: 'nobody',
      password: 'hunter2',
      lazyConnect: true,
    });
    const { redis, changes } = await connect(own);
    const error = await redis.run(COUNT, ['n'], [1]).catch((thrown) => thrown);
    expect(changes).toMatchObject([
      { state: 'down', reason: expect.stringContaining('WRONGPASS') },
    ]);
    expect(inspect([changes, error], { depth: 9 })).not.toContain('hunter2');
  });
});

it('does not take a failing script for an outage', async () => {
  const { redis, changes } = await connect(server.url);
  const failing = new RedisScript(`return redis.error_reply('NOPE not today')`);
  await expect(redis.run(failing, [], [])).rejects.toThrow('NOPE');
  expect(await redis.run(new RedisScript(''), [], [])).toBeNull();
  expect(redis.status()).toEqual({
    store: 'redis',
    state: 'up',
    errors: 1,
    reason: 'NOPE not today',
  });
  expect(changes).toEqual([]);
});

it("gives deadlines by Redis's clock", async () => {
  const { redis } = await connect(server.url);
  const deadline = redis.deadline(60_000);
  const now = await redis.run(new RedisScript('return now'), [], []);
  expect(deadline - now).toBeLessThanOrEqual(60_001);
  expect(deadline - now).toBeGreaterThan(55_000);
});

it('keeps a subscription through a restart', async () => {
  const { redis } = await connect(server.url);
  const heard = new Set();
  let recoveries = 0;
  redis.onRecovery(() => recoveries++);
  redis.subscribe('news', (message) => heard.add(message));
  for (const message of ['before', 'after']) {
    await eventually(async () => {
      await server.client.publish('news', message);
      expect(heard).toContain(message);
    });
    await eventually(() => expect(recoveries).toBeGreaterThan(0));
    await server.kill();
    recoveries = 0;
    await server.launch();
  }
});

it('has only a new subscription catch up, and ends one', async () => {
  const { redis } = await connect(server.url);
  const caughtUp = [];
  const subscribe = (channel) =>
    redis.subscribe(
      channel,
      () => undefined,
      () => caughtUp.push(channel),
    );
  const end = subscribe('first');
  await eventually(() => expect(caughtUp).toEqual(['first']));
  subscribe('second');
  await eventually(() => expect(caughtUp).toEqual(['first', 'second']));
  end();
  await eventually(async () => expect(await server.client.pubsub('CHANNELS')).toEqual(['second']));
});

describe('the redis option', () => {
  const parse = (value) => parseOptions(redisTargetSchema, value, 'redis');

  it.each([
    [' REDISS://:p%40ss@host:6380/2 ', 'rediss://:p%40ss@host:6380/2'],
    ['cache.internal:6379', 'redis://cache.internal:6379'],
    ['/run/redis.sock', '/run/redis.sock'],
    [
      { host: 'cache', port: '6379' },
      { host: 'cache', port: '6379' },
    ],
    ['', undefined],
  ])('reads %j', (value, clean) => expect(parse(value)).toEqual(clean));

  it.each([
    ['http://:hunter2@host', 'does not start with redis://'],
    ['redis://:hunter2#@host', 'is not a valid URL'],
    ['redis://:hunter2%@host', 'is not a valid URL'],
    [{ url: 'redis://:hunter2@host' }, 'has the option url'],
    [{ port: NaN, password: 'hunter2' }, 'has a port'],
    [{ sentinels: [{ host: 'a' }] }, "the master's name"],
    [6379, 'is of type number'],
  ])('refuses %j without quoting it', (value, cause) => {
    expect(() => parse(value)).toThrow(cause);
    expect(() => parse(value)).not.toThrow('hunter2');
  });
});
