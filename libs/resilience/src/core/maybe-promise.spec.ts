import { expect, it } from '@jest/globals';
import { isThenable } from './maybe-promise.js';

const then = () => undefined;

it('knows whatever `await` would wait for, a function with `then` too', () => {
  const awaited = [Promise.resolve(), { then }, Object.assign(() => undefined, { then })];
  expect(awaited.map(isThenable)).toEqual([true, true, true]);
  const plain = [undefined, null, 0, 'then', true, {}, { then: 1 }, () => undefined];
  expect(plain.filter(isThenable)).toEqual([]);
});
