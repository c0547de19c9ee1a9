import Anthropic from '@anthropic-ai/sdk';
import { afterEach, beforeEach, describe, expect, it } from '@jest/globals';
import { Test, type TestingModule } from '@nestjs/testing';
import { Policies, ResilienceModule } from 'nestjs-breakwater';
import OpenAI from 'openai';
import { startUpstream } from '../../support/upstream.js';

const WINDOW_MS = 400;
const TOKENS_A_CALL = 100;
/** Other programs on the account leave room for this many calls in each window. */
const ROOM = 3;
const prompt = {
  model: 'model',
  max_tokens: TOKENS_A_CALL,
  messages: [{ role: 'user' as const, content: 'Hello' }],
};
const settings = (baseURL: string, fetch?) => ({ baseURL, fetch, apiKey: 'dummy', maxRetries: 0 });

const SDKS = {
  OpenAI: {
    create: (url: string, fetch?) =>
      new OpenAI(settings(url, fetch)).chat.completions.create(prompt),
    headers: (unit: string, left: number, resetAt: number) => ({
      [`x-ratelimit-remaining-${unit}`]: left,
      [`x-ratelimit-reset-${unit}`]: `${resetAt - Date.now()}ms`,
    }),
  },
  Anthropic: {
    create: (url: string, fetch?) =>
      new Anthropic({ ...settings(url, fetch), authToken: null }).messages.create(prompt),
    headers: (unit: string, left: number, resetAt: number) => ({
      [`anthropic-ratelimit-${unit}-remaining`]: left,
      [`anthropic-ratelimit-${unit}-reset`]: new Date(resetAt).toISOString(),
    }),
  },
};

let app: TestingModule;
beforeEach(async () => {
  app = await Test.createTestingModule({ imports: [ResilienceModule.forRoot()] }).compile();
  await app.init();
});
afterEach(() => app.close());

describe.each(Object.entries(SDKS))('%s', (_name, { create, headers }) => {
  /** It is short of one unit only, and has plenty of the other. */
  async function startProvider(scarce: 'requests' | 'tokens', roomAtFirst = ROOM) {
    const statuses: number[] = [];
    let [resetAt, room] = [0, 0];
    const { url } = await startUpstream((response) => {
      if (Date.now() >= resetAt)
        [resetAt, room] = [Date.now() + WINDOW_MS, resetAt ? ROOM : roomAtFirst];
      const status = room > 0 ? 200 : 429;
      room = Math.max(0, room - 1);
      statuses.push(status);
      // The client's clock and timers may be a millisecond or two ahead.
      const saidAt = resetAt + 10;
      response.writeHead(status, {
        'content-type': 'application/json',
        ...headers('requests', scarce === 'requests' ? room : 5000, saidAt),
        ...headers('tokens', scarce === 'tokens' ? room * TOKENS_A_CALL : 1e6, saidAt),
      });
      response.end('{"id":"reply"}');
    });
    return { url, statuses };
  }

  const rule = (more = {}) => ({
    rateLimit: { limit: 1e6, window: '1m', wait: '30s', follow: true, ...more },
  });
  async function inTurn(count: number, call: () => Promise<unknown>) {
    for (let made = 0; made < count; made++) await call().catch(() => undefined);
  }

  it.each([
    ['requests', {}],
    ['tokens', { cost: TOKENS_A_CALL }],
  ] as const)('is sent no more %s than withResponse() says are left', async (unit, cost) => {
    const { url, statuses } = await startProvider(unit);
    await inTurn(
      7,
      app.get(Policies).wrap(rule(cost), async () => create(url).withResponse()),
    );
    expect(statuses).toEqual(Array(7).fill(200));
  });

  it('is followed through its fetch option', async () => {
    const { url, statuses } = await startProvider('requests');
    const paced = app.get(Policies).wrap(rule(), (input: string, init) => fetch(input, init));
    await inTurn(7, () => create(url, paced));
    expect(statuses).toEqual(Array(7).fill(200));
  });

  it('is followed in its error', async () => {
    const { url, statuses } = await startProvider('requests', 0);
    await inTurn(
      3,
      app.get(Policies).wrap(rule(), async () => create(url).withResponse()),
    );
    expect(statuses).toEqual([429, 200, 200]);
  });

  it('refuses calls of a rule that does not follow', async () => {
    const { url, statuses } = await startProvider('requests', 1);
    const call = app
      .get(Policies)
      .wrap(rule({ follow: false }), async () => create(url).withResponse());
    await Promise.allSettled([call(), call(), call(), call(), call(), call()]);
    expect(statuses).toContain(429);
  });
});
