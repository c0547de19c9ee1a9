import { readFileSync } from 'node:fs';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { bootQueueApp, openGatesAfterEach } from '../support/queue-app.js';
import { RedisServer } from '../support/redis-server.js';
import { eventually } from '../support/wait.js';

/** Another instance that has the one slot, and a waiter. */
const stored = JSON.parse(readFileSync(new URL('sl1.json', import.meta.url), 'utf8'));
const { uncollectedSlot } = JSON.parse(
  readFileSync(new URL('fleet1.json', import.meta.url), 'utf8'),
);
const formOf = (member: string) =>
  member.replace(/\d{13,}|[\w-]{9,}/g, (text) => `<${text.length}>`);

let server: RedisServer;
beforeAll(async () => {
  server = await RedisServer.start();
});
afterAll(() => server.stop());

describe('shared slots in the format sl1', () => {
  openGatesAfterEach();

  it("honours another release's slots and waiters, and writes the same forms", async () => {
    const { client } = server;
    const [, held, waiting] = stored.members;
    await client.zadd(stored.key, ...stored.members.flatMap((member) => [0, member]));
    const listener = client.duplicate();
    const messages = [];
    await listener.on('message', (_, message) => messages.push(message)).subscribe(stored.channel);
    const resilience = { redis: server.url, prefix: 'shop', storeTimeout: '5s' };
    const app = await bootQueueApp(
      { shared: true, concurrency: 1, stallTimeout: '2s' },
      { resilience },
    );

    const call = app.call('a');
    await app.untilStats({ depth: 1, running: 0 });
    const written = (await client.zrange(stored.key, '0', '-1')).filter(
      (member) => !stored.members.includes(member),
    );
    expect(written.map(formOf)).toEqual(['! <12> <13>', formOf(uncollectedSlot), formOf(waiting)]);

    await client.zrem(stored.key, held);
    await eventually(() => expect(messages).toEqual([stored.message]));
    listener.disconnect();
    expect(await client.zrem(stored.key, held.replace(/1$/, '2'))).toBe(1);
    app.gates.openAll();
    expect(await call).toBe('done a');
  });
});
