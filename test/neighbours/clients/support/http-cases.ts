import { expect, it } from '@jest/globals';
import { retryAfterMs } from '../../../../libs/resilience/src/core/failures/retry-after.js';
import { startUpstream, type Behaviour } from '../../../support/upstream.js';
import {
  abortOnArrival,
  answer,
  closedUrl,
  errorOf,
  expectVerdict,
  HTML,
  RESET,
  type Verdict,
} from './verdicts.js';

export type Request = (url: string, signal?: AbortSignal) => Promise<unknown>;

/** Checks the verdict on a request that did reach a server which behaves so. */
export async function expectAnswered(
  verdict: Verdict,
  behaviour: Behaviour,
  request: Request,
  sign = /./,
) {
  const upstream = await startUpstream(behaviour);
  const error = await expectVerdict(verdict, sign, () => request(upstream.url));
  expect(upstream.calls).toBeGreaterThan(0);
  return error;
}

/** What must hold for every client that speaks HTTP. */
export function httpCases(request: Request, { takesSignal = true } = {}): void {
  it.each<[number, Verdict]>([
    [400, 'ignored'],
    [403, 'ignored'],
    [404, 'ignored'],
    [409, 'ignored'],
    [408, 'failure'],
    [429, 'failure'],
    [500, 'failure'],
  ])('%i: %s', (status, verdict) =>
    expectAnswered(verdict, answer(status, { error: { code: status, message: 'no' } }), request),
  );

  it("a proxy's 503 page is a failure", () =>
    expectAnswered('failure', answer(503, HTML), request));

  it('a reset is a failure', () => expectAnswered('failure', RESET, request));

  it('a refused connection is a failure', async () => {
    const url = await closedUrl();
    await expectVerdict('failure', /ECONNREFUSED|Connection error|network error/, () =>
      request(url),
    );
  });

  it('Retry-After is found', async () => {
    const { url } = await startUpstream(answer(429, { error: {} }, { 'retry-after': '3' }));
    expect(retryAfterMs(await errorOf(() => request(url)))).toBe(3000);
  });

  if (!takesSignal) return;
  it("the caller's abort is ignored", () => {
    const { signal, behaviour } = abortOnArrival();
    return expectAnswered('ignored', behaviour, (url) => request(url, signal), /abort|cancel/i);
  });
}
