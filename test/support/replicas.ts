import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import { afterEach } from '@jest/globals';

export type Answerer = (response: ServerResponse, request: IncomingMessage) => unknown;

export const answer =
  (status: number, body: unknown = {}, headers = {}): Answerer =>
  (response) =>
    response.writeHead(status, headers).end(JSON.stringify(body));

const closers: (() => void)[] = [];

afterEach(() => closers.splice(0).forEach((close) => close()));

/** A loopback server that records its requests, and whose answer a test can change. */
export async function startReplica(first: Answerer = answer(200)) {
  const server = createServer(async (request, response) => {
    const { method, url, headers } = request;
    const seen = { method, url, headers, body: await text(request), isCut: false };
    response.on('close', () => (seen.isCut = !response.writableEnded));
    replica.requests.push(seen);
    replica.answer(response, request);
  });
  const close = () => server.close().closeAllConnections();
  closers.push(close);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const replica = { url, answer: first, requests: [] as any[], close };
  return replica;
}
