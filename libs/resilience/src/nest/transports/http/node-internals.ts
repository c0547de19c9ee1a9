// What the server's limits use of Node beyond its documented API. Without it they would be passed.
import type { IncomingMessage, Server } from 'node:http';

/**
 * Shows `accepts` each chunk of a body as it arrives, whoever reads it, and drops those it refuses.
 * A listener could count the chunks too, but could not keep the last one from the reader.
 */
export function filterBody(request: IncomingMessage, accepts: (bytes: number) => boolean): void {
  const push = request.push.bind(request);
  request.push = (chunk: Buffer | null): boolean => accepts(chunk?.length ?? 0) && push(chunk);
}

/** By default Node looks for expired requests every 30 s, and it starts that timer on `listening`. */
export function checkTimeoutsEvery(server: Server, ms: number): void {
  Object.assign(server, { connectionsCheckingInterval: ms });
  if (server.listening) server.emit('listening');
}

export { whenOver as onClosed } from './messages.js';
