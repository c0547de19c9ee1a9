// The two ways in which an attempt is sent. Both follow redirects here, so that no other origin
// gets the request's headers.
import type { Dispatcher } from 'undici';
import { release } from '../core/failures/release.js';
import { isBadCall } from '../core/failures/error-fields.js';
import type { Outgoing, Sender, SendListener } from './upstream-request.js';
import { UpstreamError } from './upstream.error.js';
import type { UpstreamSettings } from './upstream.options.js';

const MOST_REDIRECTS = 10;
const REDIRECTS = [301, 302, 303, 307, 308];
const HARMLESS_HEADER = /^(accept(-\w+)?|content-(type|length|encoding)|range|user-agent)$/;

let undici: typeof import('undici') | undefined;

/** It takes a while, so an app with no upstream is spared it. */
export async function loadUndici(): Promise<typeof import('undici')> {
  return (undici ??= await import('undici'));
}

/** The request that a redirect asks for, if it is one that can be made. */
function redirected(from: Outgoing, status: number, location: unknown): Outgoing | undefined {
  if (!REDIRECTS.includes(status) || typeof location !== 'string') return undefined;
  if (!URL.canParse(location, from.url)) return undefined;
  const to = new URL(location, from.url);
  const becomesGet =
    status === 303 ? from.method !== 'HEAD' : status < 303 && from.method === 'POST';
  const isReadOnce = Symbol.asyncIterator in Object(from.body);
  if (!/^https?:$/.test(to.protocol) || (isReadOnce && !becomesGet)) return undefined;
  const isAway = to.origin !== new URL(from.url).origin;
  const headers = Object.entries(from.headers).filter(
    ([name]) =>
      (!isAway || HARMLESS_HEADER.test(name)) && !(becomesGet && name.startsWith('content-')),
  );
  const request = becomesGet ? { method: 'GET', body: undefined } : from;
  return { ...request, url: to.href, headers: Object.fromEntries(headers) };
}

async function following<Answer>(
  first: Outgoing,
  send: (outgoing: Outgoing) => Promise<Answer>,
  redirectOf: (answer: Answer) => [status: number, location: unknown],
  listener: SendListener,
): Promise<Answer> {
  for (let outgoing = first, hops = 0; ; hops++) {
    const answer = await send(outgoing);
    const [status, location] = redirectOf(answer);
    const next = hops < MOST_REDIRECTS && redirected(outgoing, status, location);
    if (!next) return answer;
    listener.onRedirect(status);
    release(answer);
    outgoing = next;
  }
}

/** Sends by the standard `fetch`, with the rest of the caller's `init`. */
export function fetchSender(init: RequestInit, { dispatcher }: UpstreamSettings): Sender {
  const { redirect = 'follow' } = init;
  return (first, signal, listener) => {
    const send = ({ url, ...request }: Outgoing): Promise<Response> =>
      fetch(url, {
        dispatcher,
        ...init,
        ...request,
        signal,
        duplex: 'half',
        redirect: redirect === 'follow' ? 'manual' : redirect,
      } as RequestInit);
    if (redirect !== 'follow') return send(first);
    return following(
      first,
      send,
      ({ status, headers }) => [status, headers.get('location')],
      listener,
    );
  };
}

/** Sends by undici's `request`, and reads the answer as JSON. */
export function jsonSender(upstream: string, settings: UpstreamSettings): Sender {
  const { dispatcher, maxBodySize } = settings;

  return async (first, signal, listener) => {
    const { request } = undici ?? (await loadUndici());
    const send = ({ url, method, headers, body }: Outgoing) =>
      request(url, {
        method,
        headers,
        body: body as string,
        signal,
        dispatcher: dispatcher as Dispatcher,
      });
    let answer: Dispatcher.ResponseData;
    let text: string | undefined;
    try {
      answer = await following(
        first,
        send,
        ({ statusCode, headers }) => [statusCode, headers.location],
        listener,
      );
      text = await readText(answer.body, maxBodySize);
    } catch (cause) {
      signal.throwIfAborted();
      if (isBadCall(cause as Record<string, unknown>)) throw cause;
      throw new UpstreamError(upstream, `gave no answer: ${(cause as Error).message}`, { cause });
    }

    const { statusCode: status, headers } = answer;
    listener.onHeaders(headers);
    const fail = (what: string, body?: unknown) =>
      new UpstreamError(upstream, what, { status, headers, body });
    if (text === undefined) throw fail(`answered ${status} with more than ${maxBodySize} bytes`);
    const json = parse(text);
    if (status >= 300) throw fail(`answered ${status}`, json ? json.value : text);
    if (!json) throw fail(`answered ${status} with a body that is not JSON`, text);
    return json.value;
  };
}

/** Gives `undefined` for a body that is too long, and closes it. */
async function readText(
  body: AsyncIterable<Buffer>,
  mostBytes: number,
): Promise<string | undefined> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of body) {
    if ((bytes += chunk.length) > mostBytes) return undefined;
    chunks.push(chunk);
  }
  return UTF_8.decode(Buffer.concat(chunks));
}

/** It drops a byte-order mark, which JSON does not allow. */
const UTF_8 = new TextDecoder();

function parse(text: string): { value: unknown } | undefined {
  try {
    return { value: text === '' ? undefined : JSON.parse(text) };
  } catch {
    return undefined;
  }
}
