import { once } from 'node:events';
import { request } from 'node:http';

const DEADLINE_MS = 10_000;

/** One client of the sample, known to it by `address`. */
export function clientOf(url, address) {
  const headers = { 'x-forwarded-for': address, 'content-type': 'application/json' };
  return {
    url,
    headers,

    async call(route, json) {
      const [method, path] = route.split(' ');
      const signal = AbortSignal.timeout(DEADLINE_MS);
      const body = JSON.stringify(json);
      const response = await fetch(url + path, { method, headers, body, signal });
      const isJson = response.headers.get('content-type')?.includes('json');
      return {
        status: response.status,
        retryAfter: Number(response.headers.get('retry-after')),
        body: await (isJson ? response.json() : response.text()),
      };
    },

    /** Announces a body and never sends it, so only a refusal at the door can answer. */
    async statusBeforeBody(path) {
      const signal = AbortSignal.timeout(DEADLINE_MS);
      const outgoing = request(url + path, {
        headers: { ...headers, 'content-length': 9 },
        signal,
      });
      outgoing.flushHeaders();
      const [response] = await once(outgoing, 'response');
      outgoing.destroy();
      return response.statusCode;
    },
  };
}
