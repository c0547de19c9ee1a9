import { describe, expect, it } from '@jest/globals';
import axios from 'axios';
import got from 'got';
import ky from 'ky';
import nodeFetch from 'node-fetch';
import superagent from 'superagent';
import * as undici from 'undici';
import { isFailureResponse } from '../../../libs/resilience/src/core/failures/failure-response.js';
import { retryAfterMs } from '../../../libs/resilience/src/core/failures/retry-after.js';
import { startUpstream } from '../../support/upstream.js';
import { expectAnswered, httpCases, type Request } from './support/http-cases.js';
import { answer, expectVerdict, GARBLED } from './support/verdicts.js';

const once = { retry: { limit: 0 } };
const strictJson = { responseType: 'json', transitional: { silentJSONParsing: false } } as const;

function readJson(response: { ok: boolean; json(): Promise<unknown> }) {
  if (!response.ok) throw new Error('Bad status', { cause: response });
  return response.json();
}

const CLIENTS: Record<string, Request> = {
  fetch: (url, signal) => fetch(url, { signal }).then(readJson),
  'node-fetch': (url, signal) => nodeFetch(url, { signal }).then(readJson),
  async undici(url, signal) {
    const dispatcher = new undici.Agent().compose(undici.interceptors.responseError());
    return (await undici.request(url, { signal, dispatcher })).body.json();
  },
  axios: (url, signal) => axios.get(url, { signal, ...strictJson }),
  got: (url, signal) => got(url, { signal, ...once }).json(),
  ky: (url, signal) => ky(url, { signal, ...once }).json(),
  async superagent(url, signal) {
    const request = superagent.get(url);
    signal?.addEventListener('abort', () => void request.abort());
    return request;
  },
};

describe.each(Object.entries(CLIENTS))('%s', (_name, request) => {
  httpCases(request);

  it('an answer that is not JSON is a failure', () =>
    expectAnswered('failure', GARBLED, request, /JSON/));

  it('a URL that is not one is ignored', () =>
    expectVerdict('ignored', /URL/, () => request('http://127.0.0.1:port')));
});

it.each(['fetch', 'undici', 'axios', 'got', 'ky'])(
  'AbortSignal.timeout() on %s is a failure',
  async (name) => {
    const { url } = await startUpstream('hang');
    await expectVerdict('failure', /timeout|cancel/i, () =>
      CLIENTS[name](url, AbortSignal.timeout(20)),
    );
  },
);

it.each<[string, Request]>([
  ['undici', (url) => undici.request(url, { headersTimeout: 20 })],
  ['axios', (url) => axios.get(url, { timeout: 20 })],
  ['got', (url) => got(url, { timeout: { request: 20 }, ...once })],
  ['ky', (url) => ky(url, { timeout: 20, ...once })],
  ['superagent', (url) => superagent.get(url).timeout(20)],
])("%s's own timeout is a failure", async (_name, request) => {
  const { url } = await startUpstream('hang');
  await expectVerdict('failure', /timeout/i, () => request(url));
});

it.each(['axios', 'ky', 'superagent'])('a 304 that %s throws for is ignored', (name) =>
  expectAnswered('ignored', 304, CLIENTS[name], /304/),
);

it("the app's own parsing of what a client gave it is ignored", () =>
  expectAnswered(
    'ignored',
    GARBLED,
    async (url) => JSON.parse(await ky(url).text()),
    /SyntaxError/,
  ));

describe.each<[string, Request]>([
  ['fetch', (url) => fetch(url)],
  ['undici.fetch', (url) => undici.fetch(url)],
  ['undici.request', (url) => undici.request(url)],
  ['node-fetch', (url) => nodeFetch(url)],
  ['axios', (url) => axios.get(url, { validateStatus: null })],
  ['got', (url) => got(url, { throwHttpErrors: false, ...once })],
  ['ky', (url) => ky(url, { throwHttpErrors: false, ...once })],
  ['superagent', (url) => superagent.get(url).ok(() => true)],
])('a response that %s returns', (_name, request) => {
  it.each([
    [200, false],
    [404, false],
    [408, true],
    [429, true],
    [503, true],
  ])('%i: a failure is %s', async (status, failure) => {
    const { url } = await startUpstream(answer(status, {}, { 'retry-after': '2' }));
    const response = await request(url);
    expect(isFailureResponse(response)).toBe(failure);
    expect(retryAfterMs(response)).toBe(2000);
  });
});
