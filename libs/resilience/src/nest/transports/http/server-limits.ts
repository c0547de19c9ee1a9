// The server's own limits. Two would be passed without parts of Node that are not documented.
import type { IncomingMessage, Server } from 'node:http';
import type { ServerLimits } from './http.settings.js';

export function applyServerLimits(server: Server, limits: ServerLimits): void {
  const { headersTimeout, requestTimeout, keepAliveTimeout, maxConnections } = limits;
  if (keepAliveTimeout !== undefined) server.keepAliveTimeout = keepAliveTimeout;
  if (maxConnections !== undefined) server.maxConnections = maxConnections;

  const shortest = headersTimeout ?? requestTimeout;
  if (shortest === undefined) return;
  // Node swaps the two when the headers' is the longer.
  server.headersTimeout = headersTimeout ?? Math.min(server.headersTimeout || Infinity, shortest);
  server.requestTimeout =
    requestTimeout ?? (server.requestTimeout && Math.max(server.requestTimeout, shortest));
  checkTimeoutsEvery(server, Math.min(1000, Math.ceil(shortest / 4)));
}

/** By default Node looks for expired requests every 30 s, and it starts that timer on `listening`. */
function checkTimeoutsEvery(server: Server, ms: number): void {
  Object.assign(server, { connectionsCheckingInterval: ms });
  if (server.listening) server.emit('listening');
}

/**
 * Whether the body is already known to be over `limit`. One of unknown length is counted as it
 * arrives, whoever reads it: `onOverflow` is then called once, and the reader gets no more.
 */
export function exceedsBodyLimit(
  request: IncomingMessage,
  limit: number,
  onOverflow: () => void,
): boolean {
  const length = request.headers['content-length'];
  if (length !== undefined) return Number(length) > limit;
  if (request.httpVersionMajor === 1 && !request.headers['transfer-encoding']) return false;

  let received = request.readableLength;
  const push = request.push.bind(request);
  // A listener could count the chunks too, but could not keep the last one from the reader.
  request.push = (chunk: Buffer | null): boolean => {
    if (received > limit) return false;
    received += chunk?.length ?? 0;
    if (received > limit) onOverflow();
    return received <= limit && push(chunk);
  };
  return received > limit;
}
