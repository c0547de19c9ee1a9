import { inspect, types } from 'node:util';
import { expect } from '@jest/globals';
import { isDependencyFailure } from 'nestjs-breakwater';
import { freePort } from '../../../support/free-port.js';
import type { Behaviour } from '../../../support/upstream.js';

// The clients must reach the test's own servers and nothing else.
for (const name of Object.keys(process.env)) {
  if (/_proxy$|^(AWS|AZURE|GOOGLE|OPENAI|ANTHROPIC)_|^PG/i.test(name)) delete process.env[name];
}
Object.assign(process.env, {
  AWS_EC2_METADATA_DISABLED: 'true',
  AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED: 'true',
  METADATA_SERVER_DETECTION: 'none',
  KAFKAJS_NO_PARTITIONER_WARNING: '1',
});

// Jest gives each file an `Error` of its own. Clients treat Node's errors differently for that.
Object.defineProperty(Error, Symbol.hasInstance, {
  value(this: unknown, value: unknown) {
    if (Function.prototype[Symbol.hasInstance].call(this, value)) return true;
    return this === Error && (types.isNativeError(value) || value instanceof DOMException);
  },
});

export type Verdict = 'failure' | 'ignored';

export async function errorOf(work: () => unknown): Promise<any> {
  try {
    await work();
  } catch (error) {
    return error;
  }
  throw new Error('The call did not fail');
}

/** `sign` must be found in the error, so that a slip in the test cannot pass for the case meant. */
export async function expectVerdict(verdict: Verdict, sign: RegExp, work: () => unknown) {
  const error = await errorOf(work);
  const described = inspect(error, { depth: 1 }).replace(/^ +at .*\n?/gm, '');
  expect(described).toMatch(sign);
  if (isDependencyFailure(error) === (verdict === 'failure')) return error;
  throw new Error(`Expected the verdict "${verdict}" on ${described.slice(0, 2000)}`);
}

export function answer(status: number, body: object | string, headers = {}): Behaviour {
  const isText = typeof body === 'string';
  const type = { 'content-type': isText ? 'text/html' : 'application/json' };
  return (response) =>
    response.writeHead(status, { ...type, ...headers }).end(isText ? body : JSON.stringify(body));
}

export const HTML = '<html><body><h1>Trouble</h1><hr></body></html>';
export const GARBLED = answer(200, HTML, { 'content-type': 'application/json' });
export const RESET: Behaviour = (response) => response.socket.resetAndDestroy();

export const closedUrl = async () => `http://127.0.0.1:${await freePort()}`;

/** A server's behaviour, and the signal of a caller who gives up once the request has arrived. */
export function abortOnArrival() {
  const controller = new AbortController();
  return { signal: controller.signal, behaviour: () => controller.abort() };
}
