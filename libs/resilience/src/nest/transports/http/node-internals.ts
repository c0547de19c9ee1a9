// What the HTTP transport uses of Node's server beyond its documented API.
import type { IncomingMessage, Server, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';

/** Discarding this much costs less than making the client connect again. */
const CHEAP_TO_DISCARD_BYTES = 256 * 1024;
/** Closing on unread data sends a reset, which can overtake the answer. */
const LINGER_MS = 500;

/** The responses of a pipelining client that wait for the socket. */
const queuedResponses = new WeakMap<Socket, Set<ServerResponse>>();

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

interface Parser {
  readonly constructor: { readonly kOnBody?: number };
  readonly incoming: IncomingMessage | null;
  [callback: number]: unknown;
}

const DISCARDED = Symbol('discarded');
const hiding = new WeakSet<Parser>();

/**
 * Node copies each chunk of a body that nobody reads, which is most of the cost of refusing it,
 * unless its parser has no callback for chunks. Parsers are pooled, so the callback is hidden only
 * while this request is the one being parsed.
 */
export function discardBody(request: IncomingMessage): void {
  const length = request.headers['content-length'];
  if (length === undefined || Number(length) > CHEAP_TO_DISCARD_BYTES) return;
  const { parser } = request.socket as { parser?: Parser | null };
  const slot = parser?.constructor.kOnBody;
  if (!parser || slot === undefined) return;
  Object.assign(request, { [DISCARDED]: true });
  if (hiding.has(parser)) return;
  hiding.add(parser);
  let onBody = parser[slot];
  Object.defineProperty(parser, slot, {
    get: () => (parser.incoming && DISCARDED in parser.incoming ? undefined : onBody),
    set: (callback: unknown) => (onBody = callback),
  });
}

/** Shows `accepts` each chunk of a body as it arrives, whoever reads it, and drops those it refuses. */
export function filterBody(request: IncomingMessage, accepts: (bytes: number) => boolean): void {
  const push = request.push.bind(request);
  request.push = (chunk: Buffer | null): boolean => accepts(chunk?.length ?? 0) && push(chunk);
}

/** By default Node looks for expired requests every 30 s, and it starts that timer on `listening`. */
export function checkTimeoutsEvery(server: Server, ms: number): void {
  Object.assign(server, { connectionsCheckingInterval: ms });
  if (server.listening) server.emit('listening');
}

/** Calls back once the response is closed, which Node never says of one that is still queued. */
export function onClosed(
  request: IncomingMessage,
  response: ServerResponse,
  listener: () => void,
): void {
  const { socket } = request;
  if (response.destroyed || socket.destroyed) {
    listener();
    return;
  }
  response.once('close', listener);
  if (response.socket !== null || response.writableFinished) return;
  const queued = queuedResponses.get(socket) ?? closeWith(socket);
  if (queued.has(response)) return;
  queued.add(response.once('close', () => queued.delete(response)));
}

function closeWith(socket: Socket): Set<ServerResponse> {
  const queued = new Set<ServerResponse>();
  queuedResponses.set(socket, queued);
  socket.once('close', () => {
    for (const response of queued) if (!response.socket) response.destroy().emit('close');
  });
  return queued;
}
