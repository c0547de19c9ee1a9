import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from 'node:http';

const JSON_TYPE = 'application/json; charset=utf-8';

/** What Express's and Fastify's request objects have in common. */
export interface Request {
  readonly method: string;
  readonly headers: IncomingHttpHeaders;
  readonly socket: IncomingMessage['socket'];
  readonly raw?: IncomingMessage;
  readonly user?: unknown;
}

/** Express's response or Fastify's reply. */
export interface Response {
  readonly raw?: ServerResponse;
  statusCode: number;
}

export function rawRequest(request: Request): IncomingMessage {
  return request.raw ?? (request as unknown as IncomingMessage);
}

export function rawResponse(response: Response): ServerResponse {
  return response.raw ?? (response as unknown as ServerResponse);
}

interface FastifyReply extends Response {
  header(name: string, value: string): this;
  send(body: string): this;
}

/** On the raw response, so that a handler that streams or hijacks the reply sends it too. */
export function setHeader(response: Response, name: string, value: string): void {
  const raw = rawResponse(response);
  if (!raw.headersSent) raw.setHeader(name, value);
}

export function sendJson(response: Response, status: number, json: string): void {
  if (response.raw) {
    // Through the reply, which holds the CORS headers.
    response.statusCode = status;
    (response as FastifyReply).header('content-type', JSON_TYPE).send(json);
  } else {
    const headers = { 'content-type': JSON_TYPE, 'content-length': Buffer.byteLength(json) };
    rawResponse(response).writeHead(status, headers).end(json);
  }
}
