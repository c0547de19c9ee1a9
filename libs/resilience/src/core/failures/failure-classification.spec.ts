import { runInThisContext } from 'node:vm';
import { expect, it } from '@jest/globals';
import fc from 'fast-check';
import { attachVerdict, verdictOn } from './error-verdict.js';
import { isDependencyFailure, verdictForCopy } from './failure-classification.js';
import { retryAfterMs } from './retry-after.js';

function copyOf(original: Error): Error {
  const copy = Object.assign(new Error(original.message), { name: original.name });
  attachVerdict(copy, JSON.parse(JSON.stringify(verdictForCopy(original))));
  return copy;
}

const answered = (status: number) =>
  Object.assign(new Error('Bad status'), { response: { status, headers: { 'retry-after': '2' } } });

it.each<[string, Error, boolean, number]>([
  ['a 404', answered(404), false, 2000],
  ['a 429', answered(429), true, 2000],
  ['a failed fetch', new TypeError('fetch failed', { cause: new Error('reset') }), true, 0],
  ['a wrapped bug', new Error('wrapped', { cause: new RangeError() }), false, 0],
])(
  'a copy of %s is judged as the original, also as a cause',
  (_name, original, failure, pauseMs) => {
    const copy = copyOf(original);
    for (const error of [original, copy, copyOf(copy), new Error('wrapped', { cause: copy })]) {
      expect([isDependencyFailure(error), retryAfterMs(error)]).toEqual([failure, pauseMs]);
    }
  },
);

it("a breaker's own verdict goes with the copy, and does not replace the default one", () => {
  const original = answered(404);
  attachVerdict(original, { circuit: 'payments', failure: true });
  const copy = copyOf(original);
  expect(verdictOn(copy)).toMatchObject({ circuit: 'payments', failure: true });
  attachVerdict(copy, { circuit: 'outer', failure: true });
  expect(isDependencyFailure(copy)).toBe(false);
});

it('an error whose getter throws is a failure', () => {
  const error = new Proxy({}, { get: () => JSON.parse('{') });
  expect([isDependencyFailure(error), retryAfterMs(error)]).toEqual([true, 0]);
});

it("no client's entry claims an error by a common code, against its HTTP status", () => {
  const code = fc.oneof(
    fc.integer({ min: 0, max: 600 }),
    fc.integer({ min: 10_000, max: 99_999 }).map(String),
  );
  fc.assert(
    fc.property(code, fc.constantFrom(400, 404, 503), (code, status) => {
      expect(isDependencyFailure(Object.assign(new Error('no'), { code, status }))).toBe(
        status === 503,
      );
    }),
    { seed: 1, numRuns: 300 },
  );
});

it("the app's own JSON.parse is a bug, also in a folder that is named after a client", () => {
  const parse = () =>
    runInThisContext('JSON.parse("{")', {
      filename: '/app/src/openai/answers.js',
      displayErrors: false,
    });
  expect.assertions(1);
  try {
    parse();
  } catch (error) {
    expect(isDependencyFailure(error)).toBe(false);
  }
});
