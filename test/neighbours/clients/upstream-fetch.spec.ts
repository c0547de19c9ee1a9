import type { ServerResponse } from 'node:http';
import { describe, expect, it } from '@jest/globals';
import axios from 'axios';
import ky from 'ky';
import { QueueRegistry, UpstreamRegistry, type UpstreamOptions } from 'nestjs-breakwater';
import OpenAI, { toFile } from 'openai';
import { bootApp } from '../../support/app.js';
import { answer, startReplica, type Answerer } from '../../support/replicas.js';
import { eventually } from '../../support/wait.js';

/** A primary and its spares, each with its API below `/v1`. */
async function provider(answers: Answerer[], options: Partial<UpstreamOptions> = {}) {
  const replicas = await Promise.all(answers.map((first) => startReplica(first)));
  const url = replicas.map((replica) => `${replica.url}/v1`);
  const ai = { url, balance: 'in-order', retry: { backoff: 0 }, queue: {}, ...options } as const;
  const app = await bootApp({ resilience: { upstreams: { ai } } });
  return {
    baseURL: url[0],
    fetch: app.get(UpstreamRegistry).get('ai').fetch,
    requests: replicas.map(({ requests }) => requests),
    running: async () => (await app.get(QueueRegistry).get('ai').stats()).running,
  };
}

const json = (status: number, body: object) =>
  answer(status, body, { 'content-type': 'application/json' });
const hang: Answerer = () => undefined;

describe('the openai SDK', () => {
  const CHAT = { model: 'small', messages: [{ role: 'user' as const, content: 'Ahoy' }] };
  const event = (content: string) =>
    `data: ${JSON.stringify({ choices: [{ delta: { content } }] })}\n\n`;

  async function sdk(...setup: Parameters<typeof provider>) {
    const { baseURL, fetch, ...rest } = await provider(...setup);
    return { openai: new OpenAI({ apiKey: 'dummy', baseURL, fetch, maxRetries: 0 }), ...rest };
  }

  /** A reply that has sent its first word, and waits for the test to send more. */
  async function streamed(options?: Partial<UpstreamOptions>) {
    let reply: ServerResponse;
    const begin: Answerer = (response) =>
      (reply = response.writeHead(200, { 'content-type': 'text/event-stream' })).write(
        event('One'),
      );
    const { openai, ...rest } = await sdk([begin], options);
    const stream = await openai.chat.completions.create({ ...CHAT, stream: true });
    const chunks = stream[Symbol.asyncIterator]();
    const nextWord = async () => (await chunks.next()).value?.choices[0].delta.content;
    expect(await nextWord()).toBe('One');
    return { reply, chunks, nextWord, ...rest };
  }

  it('gets its answer from the spare when the primary says 429', async () => {
    const { openai, requests } = await sdk([json(429, {}), json(200, { id: 'reply' })]);
    expect(await openai.chat.completions.create(CHAT)).toMatchObject({ id: 'reply' });
    for (const seen of requests) {
      expect(seen).toMatchObject([
        { url: '/v1/chat/completions', headers: { authorization: 'Bearer dummy' } },
      ]);
      expect(JSON.parse(seen[0].body)).toEqual(CHAT);
    }
  });

  it.each([
    [400, OpenAI.BadRequestError],
    [500, OpenAI.InternalServerError],
  ])('throws its own error for a %d, and the POST is not sent again', async (status, type) => {
    const { openai, requests } = await sdk([json(status, { error: { message: 'No' } }), hang]);
    const call = openai.chat.completions.create(CHAT);
    await expect(call).rejects.toBeInstanceOf(type);
    await expect(call).rejects.toThrow(`${status} No`);
    expect(requests.flat()).toHaveLength(1);
  });

  it('gives our refusal as the cause of its connection error', async () => {
    const rateLimit = { limit: 1, window: '1h' };
    const { openai } = await sdk([json(200, {})], { rateLimit });
    await openai.chat.completions.create(CHAT);
    const error = await openai.chat.completions.create(CHAT).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(OpenAI.APIConnectionError);
    expect(error.cause).toMatchObject({ code: 'rate_limited' });
  });

  it('cuts the request at its own timeout', async () => {
    const { openai, requests, running } = await sdk([hang]);
    const call = openai.chat.completions.create(CHAT, { timeout: 500 });
    await expect(call).rejects.toBeInstanceOf(OpenAI.APIConnectionError);
    await eventually(() => expect(requests[0]).toMatchObject([{ isCut: true }]));
    expect(await running()).toBe(0);
  });

  it('uploads a file', async () => {
    const { openai, requests } = await sdk([json(200, { id: 'file' })]);
    const file = await toFile(Buffer.from('a line of a file'), 'lines.jsonl');
    expect(await openai.files.create({ file, purpose: 'batch' })).toMatchObject({ id: 'file' });
    expect(requests[0][0].headers['content-type']).toMatch(/^multipart\/form-data; boundary=/);
    expect(requests[0][0].body).toContain('a line of a file');
  });

  it('streams each word as it comes, and holds a slot until the last', async () => {
    const { reply, nextWord, running } = await streamed();
    reply.write(event('Two'));
    expect([await nextWord(), await running()]).toEqual(['Two', 1]);
    reply.end('data: [DONE]\n\n');
    expect(await nextWord()).toBeUndefined();
    await eventually(async () => expect(await running()).toBe(0));
  });

  it('closes the connection and frees the slot when the reader leaves', async () => {
    const { reply, chunks, running } = await streamed();
    await chunks.return();
    await eventually(async () => expect([reply.closed, await running()]).toEqual([true, 0]));
  });

  it('fails a stream that stalls, and does not start it again', async () => {
    const { nextWord, requests, running } = await streamed({ circuit: { timeout: 500 } });
    await expect(nextWord()).rejects.toMatchObject({ code: 'timeout' });
    await eventually(async () => expect(await running()).toBe(0));
    expect(requests[0]).toHaveLength(1);
  });
});

interface Asked {
  method?: string;
  body?: object;
  timeout?: number;
}
type Client = (fetch: typeof globalThis.fetch, url: string, asked?: Asked) => Promise<unknown>;

const CLIENTS: Record<string, Client> = {
  ky: (fetch, url, { body, ...rest } = {}) =>
    ky(url, { fetch, retry: 0, json: body, ...rest }).json(),
  axios: async (fetch, url, { body, ...rest } = {}) =>
    (await axios(url, { adapter: 'fetch', env: { fetch }, data: body, ...rest })).data,
};

describe.each(Object.entries(CLIENTS))('%s', (_name, ask) => {
  it.each([
    ['GET', undefined],
    ['PUT', { left: 3 }],
  ])('a %s that fails goes to the spare, whole', async (method, body) => {
    const { fetch, baseURL, requests } = await provider([json(500, {}), json(200, { ok: 1 })]);
    expect(await ask(fetch, `${baseURL}/stock?item=7`, { method, body })).toEqual({ ok: 1 });
    const sent = { method, url: '/v1/stock?item=7', body: JSON.stringify(body) ?? '' };
    expect(requests).toMatchObject([[sent], [sent]]);
  });

  it("a POST that fails is sent once, and throws the client's own error", async () => {
    const { fetch, baseURL, requests, running } = await provider([json(500, {}), hang]);
    const error: any = await ask(fetch, baseURL, { method: 'POST', body: {} }).catch((e) => e);
    expect([error.response.status, requests.flat().length]).toEqual([500, 1]);
    await eventually(async () => expect(await running()).toBe(0));
  });

  it("the client's own timeout cuts the request, which is not repeated", async () => {
    const { fetch, baseURL, requests, running } = await provider([hang, hang]);
    await expect(ask(fetch, baseURL, { timeout: 300 })).rejects.toThrow(/timed? ?out/i);
    await eventually(async () => expect(await running()).toBe(0));
    expect(requests[1]).toEqual([]);
  });

  it('a URL on another origin is refused', async () => {
    const { fetch } = await provider([hang]);
    const stranger = await startReplica(json(200, {}));
    await expect(ask(fetch, stranger.url)).rejects.toThrow(/one of its origins/);
    expect(stranger.requests).toEqual([]);
  });
});
