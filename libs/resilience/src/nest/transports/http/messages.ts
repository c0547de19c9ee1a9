import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from 'node:http';
import { Socket } from 'node:net';
import { setTimeout } from 'node:timers';
import { HttpException } from '@nestjs/common';

const CLIENT_CLOSED_REQUEST = 499;
/** Discarding a body of this size costs less than making the client connect again. */
const SMALL_BODY_BYTES = 256 * 1024;
/** Closing on unread data sends a reset, which can overtake the answer. */
const LINGER_MS = 500;

/** What Express's and Fastify's request objects have in common. */
export interface Request {
  readonly method?: string | undefined;
  readonly headers: IncomingHttpHeaders;
  readonly socket: Socket;
  readonly raw?: IncomingMessage;
  readonly hostname?: string;
  readonly user?: unknown;
}

/** Express's response or Fastify's reply. */
export interface Response {
  readonly raw?: ServerResponse;
  statusCode: number;
  getHeaders(): Record<string, string | number | string[] | undefined>;
}

interface FastifyReply extends Response {
  headers(values: HeaderValues): this;
  send(body: string): this;
  hijack(): this;
}

export type HeaderValues = Record<string, string>;

/** A whole response. */
export interface Answer {
  readonly status: number;
  readonly headers: HeaderValues;
  readonly body: string;
}

/** Adds to `headers`. */
export function answerOf(
  status: number,
  body: string,
  type = 'application/json; charset=utf-8',
  headers: HeaderValues = {},
): Answer {
  headers['content-type'] = type;
  headers['content-length'] = `${Buffer.byteLength(body)}`;
  return { status, headers, body };
}

export function rawRequest(request: Request): IncomingMessage {
  return request.raw ?? (request as unknown as IncomingMessage);
}

export function rawResponse(response: Response): ServerResponse {
  return response.raw ?? (response as unknown as ServerResponse);
}

/** Node's own response, while it takes headers. Fastify merges them, and `@Res()` cannot lose them. */
export function unsent(response: Response): ServerResponse | undefined {
  const raw = rawResponse(response);
  return raw.headersSent ? undefined : raw;
}

/** Whether the request has a body that is large, or of unknown length. */
function hasLargeBody({ headers }: Request): boolean {
  return 'transfer-encoding' in headers || Number(headers['content-length']) > SMALL_BODY_BYTES;
}

export function isUpload(request: Request): boolean {
  return hasLargeBody(request) || /^multipart\//i.test(request.headers['content-type'] ?? '');
}

/** Answers a request whose body nobody will read. */
export function write(request: Request, response: Response, answer: Answer): void {
  if (hasLargeBody(request) && isArriving(rawRequest(request))) {
    writeAndHangUp(rawRequest(request), response, answer);
    return;
  }
  const { status, headers, body } = answer;
  if (response.raw) {
    // Through the reply, which holds the CORS headers.
    response.statusCode = status;
    (response as FastifyReply).headers(headers).send(body);
    return;
  }
  // The Lambda adapters' `writeHead` returns nothing.
  rawResponse(response).writeHead(status, headers);
  rawResponse(response).end(body);
}

/** HTTP/2 can stop one request's body by itself, and an injected request has no connection. */
function isArriving({ complete, httpVersionMajor, socket }: IncomingMessage): boolean {
  return !complete && httpVersionMajor === 1 && socket instanceof Socket;
}

/**
 * Once a response has ended, Node reads the rest of the request, however long. So this sends the
 * whole answer, and ends it only when the client has had time to read it.
 */
function writeAndHangUp(request: IncomingMessage, response: Response, answer: Answer): void {
  request.unpipe().removeAllListeners('data').pause();
  if (response.raw) (response as FastifyReply).hijack();
  const raw = rawResponse(response);
  const headers = { ...response.getHeaders(), ...answer.headers, connection: 'close' };
  raw.writeHead(answer.status, headers);
  raw.write(answer.body);
  setTimeout(() => raw.end(), LINGER_MS).unref();
}

/** For each connection, who waits for a pipelined response that is not yet at its front. */
const pipelined = new WeakMap<Socket, Set<() => void>>();

/**
 * Calls back once, when the response has been sent or its client has gone. No one event says so: a
 * Lambda adapter's response never closes, and a pipelined one hears nothing of its connection.
 */
export function whenOver(request: Request, response: Response, listener: () => void): void {
  const { socket } = request;
  const raw = rawResponse(response);
  if (raw.destroyed || socket.destroyed) {
    listener();
    return;
  }
  const waiting = raw.socket === null ? waitingOn(socket) : undefined;
  const end = (): void => {
    raw.off('finish', end).off('close', end);
    waiting?.delete(end);
    listener();
  };
  raw.on('close', end);
  if (!(socket instanceof Socket)) raw.on('finish', end);
  waiting?.add(end);
}

/** One listener serves them all, since a client may pipeline any number. */
function waitingOn(socket: Socket): Set<() => void> {
  const known = pipelined.get(socket);
  if (known) return known;
  const waiting = new Set<() => void>();
  pipelined.set(socket, waiting);
  socket.once('close', () => {
    for (const end of waiting) end();
  });
  return waiting;
}

/** Breaks off a response, so that the client cannot take part of it for the whole. */
export function cut(response: Response): void {
  if (rawResponse(response).writableEnded) return;
  if (response.raw) (response as FastifyReply).hijack();
  rawResponse(response).destroy();
}

export function clientWentAway(): HttpException {
  return new HttpException('The client went away', CLIENT_CLOSED_REQUEST);
}
