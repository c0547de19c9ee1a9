import { IncomingMessage, ServerResponse } from 'node:http';
import { expect, it } from '@jest/globals';
import { isFailureResponse } from './failure-response.js';

it.each([200, 304, 404, 408, 429, 500, 599])('judges a Response by its status, %i', (status) => {
  const failure = [408, 429, 500, 599].includes(status);
  expect(isFailureResponse(new Response(null, { status }))).toBe(failure);
});

const strict = new Proxy({}, { get: () => JSON.parse('{') });
const ownResponse = Object.assign(new ServerResponse(new IncomingMessage(null)), {
  statusCode: 503,
});

it.each<[string, unknown]>([
  ['nothing', undefined],
  ['null', null],
  ['a number', 503],
  ['a row with a status', { id: 1, status: 503 }],
  ["a Lambda's result", { statusCode: 503, headers: {}, body: '' }],
  [
    'a logged response',
    { status: 503, ok: false, headers: {}, config: {}, data: '', rawHeaders: [] },
  ],
  ["the route's own response", ownResponse],
  ['a proxy that throws', strict],
])('%s is no failure', (_name, value) => {
  expect(isFailureResponse(value)).toBe(false);
});
