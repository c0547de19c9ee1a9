import { runInThisContext } from 'node:vm';
import { afterEach, describe, expect, it, jest } from '@jest/globals';
import fc from 'fast-check';
import { CallTimeoutError, RateLimitedError } from '../errors.js';
import { retryAfterMs } from './retry-after.js';

const DAY_MS = 86_400_000;
const asking = (value: unknown) => ({ response: { headers: { 'Retry-After': value } } });

it.each([1000, 1])('takes a Unix time in units of %d ms for a moment', (unitMs) => {
  const now = jest.spyOn(Date, 'now').mockReturnValue(1.8e12);
  expect([2000, -2000].map((ms) => retryAfterMs(asking((1.8e12 + ms) / unitMs)))).toEqual([
    2000, 0,
  ]);
  now.mockRestore();
});

describe.each(['UTC', 'America/New_York', 'Asia/Tokyo'])('a date, in the time zone %s', (zone) => {
  // Jest's `process.env` is a copy, which does not set the zone.
  const env = runInThisContext('process.env');
  const { TZ } = env;
  afterEach(() => {
    if (TZ === undefined) delete env.TZ;
    else env.TZ = TZ;
    jest.restoreAllMocks();
  });

  it.each([
    'Wed, 06 Nov 2030 08:49:37 GMT',
    'Wednesday, 06-Nov-30 08:49:37 GMT',
    'Wed Nov  6 08:49:37 2030',
  ])('%s is GMT', (date) => {
    env.TZ = zone;
    expect(new Date(0).getTimezoneOffset() === 0).toBe(zone === 'UTC');
    jest.spyOn(Date, 'now').mockReturnValue(Date.UTC(2030, 10, 6, 8, 49, 30));
    expect(retryAfterMs(asking(date))).toBe(7000);
  });
});

it.each([
  ['2', 2000],
  [' 0.25 ', 250],
  [2, 2000],
  [['2', '9'], 2000],
  ['2, 2', 2000],
  ['', 0],
  ['-5', 0],
  ['0x10', 0],
  ['Infinity', 0],
  ['ticket 9999', 0],
  ['Thu, 01 Jan 1970 00:00:00 GMT', 0],
  ['Thu, 99 Foo 2030 00:00:00 GMT', 0],
  ['9'.repeat(400), DAY_MS],
  ['Fri, 31 Dec 9999 23:59:59 GMT', DAY_MS],
])('reads a header (%#)', (value, expected) => {
  expect(retryAfterMs(asking(value))).toBe(expected);
});

it('honours a refusal, from here or through a ClientProxy, but not our own timeout', () => {
  const remote = { status: 'error', statusCode: 429, error: 'rate_limited', retryAfterSeconds: 3 };
  expect(retryAfterMs(new RateLimitedError('login', 2000, '1/2s'))).toBe(2000);
  expect(retryAfterMs(remote)).toBe(3000);
  expect(retryAfterMs({ ...remote, retryAfterSeconds: Infinity })).toBe(DAY_MS);
  expect(retryAfterMs({ ...remote, retryAfterSeconds: NaN })).toBe(0);
  expect(retryAfterMs(new CallTimeoutError('payments'))).toBe(0);
});

it('follows the causes, and stops where they go in a circle', () => {
  const wrap = (cause: unknown) => new Error('wrapped', { cause });
  const circle = wrap(undefined);
  circle.cause = circle;
  expect(retryAfterMs(wrap(wrap(asking('2'))))).toBe(2000);
  expect(retryAfterMs(circle)).toBe(0);
});

it('gives whole milliseconds up to a day, whatever it is given', () => {
  const value = fc.oneof(
    fc.anything(),
    fc.double(),
    fc.double().map(String),
    fc.date().map(String),
  );
  fc.assert(
    fc.property(value, (anything) => {
      const remote = { status: 'error', retryAfterSeconds: anything };
      for (const error of [anything, asking(anything), remote, { headers: anything }]) {
        const pauseMs = retryAfterMs(error);
        expect(Number.isInteger(pauseMs) && pauseMs >= 0 && pauseMs <= DAY_MS).toBe(true);
      }
    }),
    { seed: 1, numRuns: 300 },
  );
});
