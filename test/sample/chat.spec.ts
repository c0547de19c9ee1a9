import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { JwtService } from '@nestjs/jwt';
import { Provider, PROVIDER_LIMITS } from '../../apps/api/src/chat/provider.js';
import { readConfig } from '../../apps/api/src/config.js';
import { countStatuses, send } from '../support/http-client.js';
import { RedisServer } from '../support/redis-server.js';
import { eventually } from '../support/wait.js';
import { atOnce, BOOT_TIMEOUT_MS, bootSample, inTurn, type Sample } from './sample.js';

const jwt = new JwtService({ secret: readConfig({}).jwtSecret });
const words = (count: number) => 'wave '.repeat(count);

// The drill plays the same route on Express with Redis.
describe.each([
  ['express', 'memory'],
  ['fastify', 'memory'],
  ['fastify', 'Redis'],
])('chat on %s, with state in %s', (adapter, store) => {
  let sample: Sample;
  let provider: Provider;
  let redis: RedisServer | undefined;

  function tenant(sub: string) {
    const headers = { authorization: `Bearer ${jwt.sign({ sub })}` };
    return {
      chat: (prompt: unknown, signal?: AbortSignal) =>
        sample.call('POST /chat', { json: { prompt }, headers, signal }),
      usage: async () => (await sample.call('GET /usage', { headers })).body,
      providersCount: () => provider.tokensByUser.get(`user:${sub}`),
    };
  }

  beforeAll(async () => {
    provider = await new Provider().listen();
    redis = store === 'Redis' ? await RedisServer.start() : undefined;
    const shared = { PROVIDER_URL: provider.url, REDIS_URL: redis?.url ?? '' };
    sample = await bootSample({ HTTP_ADAPTER: adapter, ...shared });
  }, BOOT_TIMEOUT_MS);

  afterAll(async () => {
    await sample?.stop();
    await redis?.stop();
  });

  it('needs a token or an API key', async () => {
    expect((await sample.call('POST /chat', { json: { prompt: 'hello' } })).status).toBe(401);
    expect((await sample.call('GET /usage')).status).toBe(401);
  });

  it('streams a reply, and charges its tokens', async () => {
    const { chat, usage } = tenant('reader');
    const { status, headers, text } = await chat('calm sea');
    expect([status, text]).toEqual([
      200,
      '{"text":"calm","tokens":1}\n{"text":"sea","tokens":2}\n',
    ]);
    expect(headers['content-type']).toMatch(/^application\/x-ndjson/);
    await eventually(async () => {
      expect(await usage()).toEqual({ tier: 'member', used: 2, remaining: 498, limit: 500 });
    });
  });

  it('charges nothing for a bad prompt', async () => {
    const { chat, usage } = tenant('typist');
    const prompts = [undefined, '', 5, ['hello'], words(500)];
    for (const prompt of prompts) expect((await chat(prompt)).status).toBe(400);
    await eventually(async () => expect((await usage()).used).toBe(0));
  });

  it('holds a tenant to its streams, and charges nothing for the refused', async () => {
    const { chat, usage, providersCount } = tenant('greedy');
    const running = atOnce(2, () => chat(words(60)));
    await eventually(() => expect(provider.streams).toBe(2));
    expect((await chat('one more')).body).toMatchObject({ error: 'queue_full' });
    expect((await tenant('bystander').chat('hello')).status).toBe(200);
    expect(countStatuses(await running)).toEqual({ 200: 2 });
    expect(providersCount()).toBe(120);
    await eventually(async () => expect((await usage()).used).toBe(120));
  }, 30_000);

  it('stops the provider for a client that hangs up, and charges what it was sent', async () => {
    const { chat, usage, providersCount } = tenant('leaver');
    const leave = new AbortController();
    const chats = atOnce(2, () => chat(words(100), leave.signal).catch(() => undefined));
    await eventually(() => expect([provider.streams, providersCount() > 4]).toEqual([2, true]));
    leave.abort();
    await chats;
    await eventually(() => expect(provider.counts.hung_up).toBe(2));
    // Each reply may have had one more token on its way.
    await eventually(async () => {
      const unsent = providersCount() - (await usage()).used;
      expect([0, 1, 2]).toContain(unsent);
    });
    await eventually(async () => expect((await chat('back again')).status).toBe(200));
  });

  it('waits out a pause of the provider', async () => {
    provider.once('call', () => provider.pause(1));
    const answers = await inTurn(2, () => tenant('patient').chat('hello'));
    expect(countStatuses(answers)).toEqual({ 200: 2 });
    expect(provider.counts).toMatchObject({ paused: 1, over_rate: 0, over_streams: 0 });
  });
});

describe('the provider, called with no policy', () => {
  const call = ({ url }: Provider, prompt: string) =>
    send(url, 'POST', '/', { json: { user: 'me', prompt } });

  it('refuses calls over its rate', async () => {
    const provider = await new Provider().listen();
    const answers = await atOnce(100, () => call(provider, 'hello'));
    expect(provider.counts.over_rate).toBeGreaterThan(0);
    expect(answers.find(({ status }) => status === 429).headers['retry-after']).toBe('1');
  });

  it('refuses calls over its streams', async () => {
    const provider = await new Provider().listen();
    await eventually(() => {
      void call(provider, words(100));
      expect(provider.counts.over_streams).toBeGreaterThan(0);
    });
    expect(provider.streams).toBe(PROVIDER_LIMITS.streams);
    await eventually(() => expect(provider.streams).toBe(0));
  }, 30_000);
});
