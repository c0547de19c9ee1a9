import { request, type IncomingHttpHeaders, type OutgoingHttpHeaders } from 'node:http';
import { text } from 'node:stream/consumers';

export interface RequestOptions {
  headers?: OutgoingHttpHeaders;
  json?: unknown;
  /** Another loopback address to call from, such as `127.0.0.2`. */
  from?: string;
  signal?: AbortSignal;
}

export interface Answer {
  status: number;
  headers: IncomingHttpHeaders;
  text: string;
  /** The parsed body, when it is JSON. */
  body: any;
}

/** One request on its own socket. Unlike `fetch`, it sends the path and headers untouched. */
export function send(
  url: string,
  method: string,
  path: string,
  { headers, json, from, signal }: RequestOptions = {},
): Promise<Answer> {
  const type = json === undefined ? {} : { 'content-type': 'application/json' };
  const options = { method, path, headers: { ...type, ...headers }, localAddress: from, signal };
  return new Promise((resolve, reject) => {
    request(url, { ...options, agent: false }, (response) => {
      text(response).then((content) => {
        const isJson = content !== '' && /[/+]json/.test(response.headers['content-type']);
        const body = isJson ? JSON.parse(content) : undefined;
        resolve({ status: response.statusCode, headers: response.headers, text: content, body });
      }, reject);
    })
      .on('error', reject)
      .end(JSON.stringify(json));
  });
}

/** How many answers had each status. */
export function countStatuses(answers: { status: number }[]): Record<number, number> {
  const counts = {};
  for (const { status } of answers) counts[status] = (counts[status] ?? 0) + 1;
  return counts;
}

/** Sends one request `count` times in a row. */
export async function statusesOf(
  { url }: { url: string },
  count: number,
  method: string,
  path: string,
  options?: RequestOptions,
): Promise<number[]> {
  const statuses = [];
  while (statuses.length < count) statuses.push((await send(url, method, path, options)).status);
  return statuses;
}
