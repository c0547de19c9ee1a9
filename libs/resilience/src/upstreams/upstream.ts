import { Call, type Next } from '../core/calls/call.js';
import { currentContext } from '../core/calls/context.js';
import { CONTEXT_HEADER, writeContext } from '../core/calls/propagation.js';
import { runInside } from '../core/calls/nesting.js';
import { ResilienceConfigError } from '../core/config-error.js';
import type { Environment } from '../core/environment.js';
import type { UpstreamStats } from './replica.js';
import { fetchSender, jsonSender } from './senders.js';
import type { UpstreamPolicy } from './upstream-policy.js';
import { UpstreamRequest, type Sender } from './upstream-request.js';

/** The options of one call of `json`. */
export interface JsonRequestInit {
  /** Default: `'GET'`. */
  method?: string;
  headers?: RequestInit['headers'];
  /** Is sent as JSON. Text and bytes are sent as they are. A form, a file or a stream needs `fetch`. */
  body?: unknown;
  signal?: AbortSignal | null;
}

/** An upstream's policies around a step that sends, for its reads and for its other requests. */
export type Compose = (send: Next) => { readonly read: Next; readonly write: Next };

/** A `Request` hides its body in a stream. Up to this size it is read first, so it can be sent again. */
const MOST_BUFFERED_BYTES = 1_048_576;
const HAS_ORIGIN = /^\s*([a-z][a-z\d+.-]*:|[/\\]{2})/i;
/** A `..` before the query. `encodeURIComponent` lets it through, and it would name another resource. */
const CLIMBS = /^([^?#]*[/\\])?(\.|%2e){2}([/\\?#]|$)/i;

/** A service or a provider. Every request to it passes through its policies. */
export class Upstream {
  private readonly pipelines: ReturnType<Compose>;
  private readonly sendJson: Sender;

  /** @internal */
  constructor(
    private readonly policy: UpstreamPolicy,
    private readonly environment: Environment,
    compose: Compose,
  ) {
    this.pipelines = compose(this.send);
    this.sendJson = jsonSender(policy.identity.name, policy.settings);
  }

  /**
   * Sends a request and gives its JSON answer. A status from 400 up throws an `UpstreamError`.
   *
   * @example
   * const stock = await upstreams.get('inventory').json<Stock>('/stock/7');
   */
  async json<Answer = unknown>(path: string, init: JsonRequestInit = {}): Promise<Answer> {
    const body = jsonBodyOf(init.body);
    const usual = body === undefined ? ACCEPTS_JSON : SENDS_JSON;
    const answer = await this.call(path, { ...init, body }, this.sendJson, usual);
    return answer as Answer;
  }

  /**
   * The standard `fetch`, for SDKs and HTTP clients. It takes a path, or a URL on one of the
   * upstream's origins.
   *
   * @example
   * const openai = new OpenAI({ baseURL, fetch: upstreams.get('ai').fetch, maxRetries: 0 });
   */
  readonly fetch = async (
    input: string | URL | Request,
    init: RequestInit = {},
  ): Promise<Response> => {
    const isRequest = typeof input === 'object' && 'url' in input;
    const whole = isRequest ? await initOf(input, init) : init;
    const sender = fetchSender(whole, this.policy.settings);
    return (await this.call(isRequest ? input.url : String(input), whole, sender)) as Response;
  };

  /** How each URL stands, and its totals. */
  stats(): UpstreamStats {
    return this.policy.stats();
  }

  private async call(
    place: string,
    init: JsonRequestInit,
    sender: Sender,
    usualHeaders?: Record<string, string>,
  ): Promise<unknown> {
    const outer = currentContext()?.call;
    const listing = this.policy.replicas.refresh();
    if (listing) await listing;
    const own = init.headers && Object.fromEntries(new Headers(init.headers));
    const headers = { ...usualHeaders, ...this.policy.settings.headers, ...own };
    const method = init.method?.trim().toUpperCase() ?? 'GET';
    const { path, isFromOrigin } = this.locate(place);
    const request = new UpstreamRequest(method, path, headers, init.body, sender, isFromOrigin);
    // Other calls start afresh when the time is up, since they may be cleaning up. A read is not.
    if (request.isRead) for (const limit of outer?.timeLimits ?? []) limit.throwIfCancelled();

    const call = new Call(this, [request]);
    const run = request.isRead ? this.pipelines.read : this.pipelines.write;
    const signal = { isTaken: request.isRead, given: init.signal };
    return await runInside(outer, call, run, signal, this.environment);
  }

  private locate(place: string): { path: string; isFromOrigin: boolean } {
    if (CLIMBS.test(place.replace(/[\t\n\r]/g, '').trim()))
      throw this.misuse('takes no .. in a path');
    if (!HAS_ORIGIN.test(place)) {
      return { path: place.startsWith('/') ? place : `/${place}`, isFromOrigin: false };
    }
    const url = URL.canParse(place) ? new URL(place) : undefined;
    const { all } = this.policy.replicas;
    if (!url || !all.some(({ origin }) => origin === url.origin)) {
      const cause = `takes a path or a URL on one of its origins, but got ${url?.origin ?? 'neither'}`;
      throw this.misuse(cause);
    }
    const plain = url.origin + url.pathname;
    const base = all.find((replica) => `${plain}/`.startsWith(`${replica.url}/`))?.url;
    return { path: plain.slice((base ?? url.origin).length) + url.search, isFromOrigin: !base };
  }

  private misuse(cause: string): ResilienceConfigError {
    return new ResilienceConfigError(`The upstream ${this.policy.identity.name}`, cause);
  }

  /** The innermost step. A write that is under way is not cut when the call around it is. */
  private readonly send = async (call: Call): Promise<unknown> => {
    const request = UpstreamRequest.of(call);
    const { method, path, headers, body, send, isFromOrigin } = request;
    const { identity, settings } = this.policy;
    const base = call.target?.url ?? '';
    call.throwIfCancelled();
    call.markRun();
    call.markWatched(call);
    call.trace?.sent(identity.name, call.target?.shownUrl ?? '');
    const url = (isFromOrigin ? new URL(base).origin : base) + path;
    const all = settings.propagate ? { ...headers, [CONTEXT_HEADER]: writeContext(call) } : headers;
    return send({ url, method, headers: all, body }, call.toSignal(), {
      onHeaders: call.hearHeaders.bind(call),
      // 307 and 308 ask for the same request again, so it has not run.
      onRedirect: (status) => (request.hasRun ||= status < 307),
    });
  };
}

const ACCEPTS_JSON = { accept: 'application/json' };
const SENDS_JSON = { ...ACCEPTS_JSON, 'content-type': 'application/json' };

function jsonBodyOf(given: unknown): unknown {
  if (given === undefined || given === null) return undefined;
  if (typeof given === 'string' || ArrayBuffer.isView(given)) return given;
  // As JSON, each of these would lose all that it holds.
  const kind = Object.prototype.toString.call(given);
  const isForFetch = /FormData|URLSearchParams|Blob|File|ArrayBuffer/.test(kind);
  if (isForFetch || Symbol.asyncIterator in Object(given)) {
    throw new ResilienceConfigError(
      'Upstream.json',
      'cannot send a form, a file or a stream. Use fetch',
    );
  }
  return JSON.stringify(given);
}

/** Takes a `Request` apart, since each attempt may go to another URL. */
async function initOf(input: Request, init: RequestInit): Promise<RequestInit> {
  const { method, headers, signal, redirect, body } = new Request(input, {
    duplex: 'half',
    ...init,
  });
  // A copy's signal follows the caller's only for as long as that copy is kept.
  const given = init.signal === undefined ? input.signal : init.signal;
  return {
    ...init,
    method,
    headers,
    redirect,
    signal: given ?? signal,
    body: body && (await buffered(body)),
  };
}

async function buffered(body: ReadableStream<Uint8Array>): Promise<RequestInit['body']> {
  const chunks: Uint8Array[] = [];
  let bytes = 0;
  for await (const chunk of body.values({ preventCancel: true })) {
    chunks.push(chunk);
    if ((bytes += chunk.length) > MOST_BUFFERED_BYTES) return joined(chunks, body);
  }
  return Buffer.concat(chunks);
}

async function* joined(start: Uint8Array[], rest: AsyncIterable<Uint8Array>) {
  yield* start;
  yield* rest;
}
