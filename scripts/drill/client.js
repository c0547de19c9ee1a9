import { once } from 'node:events';
import { request } from 'node:http';
import { text } from 'node:stream/consumers';

const DEADLINE_MS = 30_000;

export const withStatus = (answers, status) => answers.filter((answer) => answer.status === status);

/** Such as `{"200":98,"503":2}`. */
export function tally(answers) {
  const counts = {};
  for (const { status } of answers) counts[status] = (counts[status] ?? 0) + 1;
  return JSON.stringify(counts);
}

/** One client of the sample, known to it by `address`. */
export function clientOf(url, address, ownHeaders) {
  const headers = { 'x-forwarded-for': address, 'content-type': 'application/json', ...ownHeaders };

  const begin = (route, moreHeaders) => {
    const [method, path] = route.split(' ');
    const signal = AbortSignal.timeout(DEADLINE_MS);
    return request(url + path, { method, headers: { ...headers, ...moreHeaders }, signal });
  };

  /** Gives the response as soon as its headers have come. */
  const open = async (route, json) => {
    const [response] = await once(begin(route).end(JSON.stringify(json)), 'response');
    return response;
  };

  return {
    url,
    address,
    headers,
    open,

    async call(route, json) {
      const response = await open(route, json);
      const body = await text(response);
      const isJson = response.headers['content-type']?.startsWith('application/json');
      return {
        status: response.statusCode,
        headers: response.headers,
        retryAfter: Number(response.headers['retry-after']),
        body: isJson ? JSON.parse(body) : body,
      };
    },

    /** Announces a body and never sends it, so only a refusal at the door can answer. */
    async statusBeforeBody(route) {
      const outgoing = begin(route, { 'content-length': 9 });
      outgoing.flushHeaders();
      const [response] = await once(outgoing, 'response');
      outgoing.destroy();
      return response.statusCode;
    },
  };
}
