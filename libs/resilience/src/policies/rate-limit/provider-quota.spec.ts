import { expect, it } from '@jest/globals';
import { leftInHeaders } from './provider-quota.js';

const inAMinute = Date.now() + 60_000;
const OPENAI = {
  'x-ratelimit-remaining-requests': '59',
  'x-ratelimit-reset-requests': '1.5s',
  'x-ratelimit-remaining-tokens': '149984',
  'x-ratelimit-reset-tokens': '6m0s',
};

it.each([
  [OPENAI, 'requests', 59, 1500],
  [OPENAI, 'tokens', 149_984, 360_000],
  [{ ratelimit: '"day, r=1";r=50;t=3000, "minute";r=2;t=30' }, 'requests', 2, 30_000],
  [{ RateLimit: 'limit=100, remaining=50, reset=5' }, 'requests', 50, 5000],
  [{ 'RateLimit-Remaining': '0', 'RateLimit-Reset': '7' }, 'tokens', 0, 7000],
  [
    { 'x-ratelimit-remaining': '1', 'x-ratelimit-reset-after': '0.25', 'x-ratelimit-reset': '9' },
    'requests',
    1,
    250,
  ],
  [{ 'x-ratelimit-remaining': '4.0', 'x-ratelimit-reset': '99999999' }, 'requests', 4, 86_400_000],
  [{ 'x-rate-limit-remaining': '3', 'x-rate-limit-reset': 'soon' }, 'requests', 3, undefined],
] as const)('reads %j in %s', (headers, unit, remaining, resetMs) => {
  expect(leftInHeaders(headers, unit)).toEqual({ remaining, resetMs });
});

it.each([`${Math.round(inAMinute / 1000)}`, `${inAMinute}`, new Date(inAMinute).toISOString()])(
  'takes a reset of %s for a moment',
  (reset) => {
    const headers = new Headers({ 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': reset });
    const { resetMs } = leftInHeaders(headers, 'requests');
    expect(Math.abs(Date.now() + resetMs - inAMinute)).toBeLessThan(1000);
  },
);

it.each([
  {},
  { 'x-ratelimit-remaining': '-1' },
  { 'x-ratelimit-remaining': 'plenty' },
  { 'x-ratelimit-remaining-requests': '5', 'x-ratelimit-remaining': '5' },
])('finds no tokens in %j', (headers) => {
  expect(leftInHeaders(headers, 'tokens')).toBeUndefined();
});
