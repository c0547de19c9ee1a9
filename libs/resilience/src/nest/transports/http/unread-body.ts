import type { IncomingMessage, ServerResponse } from 'node:http';

/** Discarding this much costs less than making the client connect again. */
const CHEAP_TO_DISCARD_BYTES = 256 * 1024;
/** Closing on unread data sends a reset, which can overtake the answer. */
const LINGER_MS = 500;

/** Node reads a refused request's body to its end. This stops reading a large or endless one. */
export function leaveBodyUnread(request: IncomingMessage, response: ServerResponse): void {
  const { 'content-length': length, 'transfer-encoding': encoding } = request.headers;
  if (request.complete || request.httpVersionMajor !== 1) return;
  if (encoding === undefined && !(Number(length) > CHEAP_TO_DISCARD_BYTES)) return;

  const { socket } = request;
  response.setHeader('connection', 'close');
  request.unpipe().removeAllListeners('data').pause();
  // Node leaves alone a body that has a reader, and ends such a connection through `destroySoon`.
  request.read(0);
  Object.assign(request, { _consuming: true });
  socket.destroySoon = () => {
    socket.end();
    setTimeout(() => socket.destroy(), LINGER_MS).unref();
  };
}
