import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from 'node:http';
import { HttpException } from '@nestjs/common';

const CLIENT_CLOSED_REQUEST = 499;

/** What Express's and Fastify's request objects have in common. */
export interface Request {
  readonly method?: string | undefined;
  readonly headers: IncomingHttpHeaders;
  readonly socket: IncomingMessage['socket'];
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

export function write(response: Response, { status, headers, body }: Answer): void {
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

/** Breaks off a response, so that the client cannot take part of it for the whole. */
export function cut(response: Response): void {
  if (rawResponse(response).writableEnded) return;
  if (response.raw) (response as FastifyReply).hijack();
  rawResponse(response).destroy();
}

export function clientWentAway(): HttpException {
  return new HttpException('The client went away', CLIENT_CLOSED_REQUEST);
}
