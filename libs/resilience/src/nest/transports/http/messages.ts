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

export type HeaderValues = Record<string, string>;

interface FastifyReply extends Response {
  headers(values: HeaderValues): this;
  send(body: string): this;
}

/** On the raw response, so that a handler that streams or hijacks the reply sends them too. */
export function setHeaders(response: Response, values: HeaderValues): void {
  const raw = rawResponse(response);
  if (raw.headersSent) return;
  for (const name in values) raw.setHeader(name, values[name] ?? '');
}

/** Adds to `headers`. Node writes headers that come all at once faster than those set one by one. */
export function sendJson(
  response: Response,
  status: number,
  headers: HeaderValues,
  json: string,
): void {
  headers['content-type'] = JSON_TYPE;
  if (response.raw) {
    // Through the reply, which holds the CORS headers.
    response.statusCode = status;
    (response as FastifyReply).headers(headers).send(json);
  } else {
    headers['content-length'] = `${Buffer.byteLength(json)}`;
    rawResponse(response).writeHead(status, headers).end(json);
  }
}
