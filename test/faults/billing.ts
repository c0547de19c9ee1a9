import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer, get, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { send } from '../support/http-client.js';
import { startFixture, type Fixture } from '../support/process.js';
import { RedisSentinel } from '../support/redis-sentinel.js';
import { eventually, sleep } from '../support/wait.js';
import { Random } from './random.js';
import { RECOVERY_MS } from './settings.js';

const CALLS_A_SECOND = 12;
const ESTIMATE = 50;
const CLIENTS = 15;
const ENDINGS = ['whole', 'whole', 'hang-up', 'provider-refuses', 'provider-breaks'];
/** A busy machine may hold a call up for this long on its way to the provider. */
const JITTER_MS = 200;
/** A failover may discard the writes of its master's last moments. */
const REPLICATION_LAG_MS = 200;

interface Chat {
  customer: string;
  tokens: number;
  ending: string;
  startedAt: number;
  endedAt?: number;
  reply?: ServerResponse;
}

/** Streams a byte for each token, and keeps the record by which the fleet is judged. */
class Provider {
  readonly chats: Chat[] = [];
  readonly arrivals: number[] = [];
  readonly tokensOf = new Map<string, number>();
  readonly server = createServer((request, response) => {
    void this.answer(this.chats[Number(request.url.slice(1))], response);
  });

  mostWithin(spanMs: number): number {
    const within = (from: number) => this.arrivals.filter((at) => at >= from && at < from + spanMs);
    return Math.max(...this.arrivals.map((from) => within(from).length));
  }

  /** A reply that is to be cut off stalls after its tokens, so that none is on its way then. */
  private async answer(chat: Chat, response: ServerResponse): Promise<void> {
    this.arrivals.push(performance.now());
    chat.reply = response;
    if (chat.ending === 'provider-refuses') return void response.writeHead(500).end();
    for (let token = 0; token < chat.tokens && !response.destroyed; token++) {
      this.tokensOf.set(chat.customer, (this.tokensOf.get(chat.customer) ?? 0) + 1);
      response.write('.');
      await sleep(30);
    }
    if (chat.ending === 'whole') response.end();
  }
}

function talk(url: string, id: number, chat: Chat): Promise<void> {
  const path = `/chat?id=${id}&reports=${id % 2 ? 'yes' : ''}`;
  return new Promise((resolve) => {
    const options = { agent: false, headers: { 'x-customer': chat.customer } };
    const request = get(url + path, options, (response) => {
      response.on('error', () => undefined);
      response.on('data', (lines) => {
        if (!`${lines}`.endsWith(`${chat.tokens}\n`)) return;
        if (chat.ending === 'hang-up') request.destroy();
        if (chat.ending === 'provider-breaks') chat.reply.destroy();
      });
    });
    request.on('error', () => undefined).on('close', resolve);
  });
}

/**
 * Streams metered calls through three instances while each fault strikes. Afterwards every
 * customer's usage is what the provider delivered, and the provider was never sent too much.
 */
export async function strikeBilling(seed: string, isShort = false): Promise<boolean[]> {
  const random = new Random(seed);
  const pick = random.pick.bind(random) as Random['pick'];
  const spellMs = isShort ? 1500 : 5000;
  const provider = new Provider();
  await once(provider.server.listen(0, '127.0.0.1'), 'listening');
  const redis = await RedisSentinel.start(['--appendonly', 'yes', '--appendfsync', 'always']);
  const start = (adapter: string) => {
    const url = `http://127.0.0.1:${(provider.server.address() as AddressInfo).port}`;
    const settings = { adapter, redis: redis.options, limit: CALLS_A_SECOND, estimate: ESTIMATE };
    return startFixture('metered-instance', {
      INSTANCE: JSON.stringify({ ...settings, provider: url }),
    });
  };
  const fleet: Fixture[] = await Promise.all(['express', 'fastify', 'express'].map(start));
  const failOverAfter = (ms: number) =>
    redis.sentinel.client.call('SENTINEL', 'SET', 'main', 'down-after-milliseconds', ms);
  let failedOverAt = NaN;

  const faults = {
    async 'clients hang up and the provider fails'() {},
    async 'Redis restarts'() {
      await failOverAfter(60_000);
      await redis.master.kill();
      await sleep(spellMs + 1000);
      await redis.master.launch();
    },
    async 'the instances restart in turn'() {
      for (const adapter of ['fastify', 'express', 'fastify']) {
        const leaving = fleet.shift();
        const [, successor] = await Promise.all([leaving.stop('SIGTERM'), start(adapter)]);
        fleet.push(successor);
      }
    },
    async 'Redis fails over'() {
      await eventually(async () => {
        const replicas = await redis.sentinel.client.call('SENTINEL', 'REPLICAS', 'main');
        assert.match(JSON.stringify(replicas), /"master-link-status","ok"/);
        assert.match(await redis.replica.client.info(), /master_link_status:up/);
      }, RECOVERY_MS);
      await failOverAfter(1000);
      failedOverAt = performance.now();
      await redis.master.kill();
      await eventually(
        async () => assert.match(await redis.replica.client.info(), /role:master/),
        RECOVERY_MS,
      );
    },
  };

  async function underLoad(customers: string[], strike: () => Promise<void>): Promise<void> {
    let isOver = false;
    const clients = Array.from({ length: CLIENTS }, async () => {
      while (!isOver) {
        const wish = { customer: pick(customers), tokens: pick([1, 3, 8]), ending: pick(ENDINGS) };
        const chat: Chat = { ...wish, startedAt: performance.now() };
        await talk(pick(fleet).ready.url, provider.chats.push(chat) - 1, chat);
        chat.endedAt = performance.now();
      }
    });
    try {
      await sleep(spellMs);
      await strike();
      await sleep(spellMs);
    } finally {
      isOver = true;
      await Promise.all(clients);
    }
  }

  /** Gives how far off the usage is, which only a failover's discarded writes may make it. */
  async function judge(customer: string): Promise<number> {
    const lostFrom = failedOverAt - REPLICATION_LAG_MS;
    const wroteLast = provider.chats.filter(
      (chat) =>
        chat.customer === customer &&
        [chat.startedAt, chat.endedAt].some((at) => at >= lostFrom && at <= failedOverAt),
    );
    const delivered = provider.tokensOf.get(customer);
    let off = 0;
    for (const { ready } of fleet) {
      const { used } = (await send(ready.url, 'GET', `/usage?customer=${customer}`)).body;
      off = Math.abs(used - delivered);
      assert(
        off <= ESTIMATE * wroteLast.length,
        `${customer} is billed ${used} for ${delivered} tokens`,
      );
    }
    return off;
  }

  const results: boolean[] = [];
  try {
    for (const [name, strike] of Object.entries(faults)) {
      const customers = ['ann', 'bob', 'cy', 'di'].map(
        (customer) => `${customer}${results.length}`,
      );
      provider.arrivals.length = 0;
      try {
        await underLoad(customers, strike);
        // What an instance still owes Redis takes it a moment to send.
        if (!Number.isNaN(failedOverAt)) await sleep(spellMs);
        const off = await eventually(() => Promise.all(customers.map(judge)), RECOVERY_MS);
        for (const seconds of [1, 3]) {
          const most = provider.mostWithin(seconds * 1000 - JITTER_MS);
          assert(
            most <= seconds * CALLS_A_SECOND,
            `the provider got ${most} calls in ${seconds} s`,
          );
        }
        assert(provider.arrivals.length > 2 * CALLS_A_SECOND, 'the provider was hardly called');
        const summary = `${provider.arrivals.length} calls, usage off by ${Math.max(...off)}`;
        console.log(`ok      billing: ${name}: ${summary}`);
        results.push(true);
      } catch (error) {
        console.log(`FAILED  billing: ${name}: ${error.message}`);
        results.push(false);
      }
    }
  } finally {
    await Promise.all(fleet.map((instance) => instance.stop()));
    provider.server.close().closeAllConnections();
    await redis.stop();
  }
  return results;
}
