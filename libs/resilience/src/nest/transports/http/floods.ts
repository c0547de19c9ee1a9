import type { IncomingMessage, RequestListener, Server, ServerResponse } from 'node:http';
import { toRetryAfterSeconds } from '../../../core/errors.js';
import type { HttpSettings } from './http.settings.js';
import type { Answer, HeaderValues, Response } from './messages.js';
import type { RequestServices } from './request-state.js';

/** A client that is refused more often than this in a second is flooding. */
const FLOOD_REFUSALS = 100;
const SECOND_MS = 1000;
const MOST_CLIENTS = 10_000;
const MOST_REPEATS = 16;
const CORS_HEADER = /^(access-control-|vary$)/;

/** Proxies and tracers give each request its own value, and the body is read after the gate. */
const PER_REQUEST_HEADERS = new Set([
  ...['b3', 'baggage', 'cf-ray', 'content-length', 'sentry-trace', 'traceparent', 'tracestate'],
  ...['x-amz-cf-id', 'x-amzn-trace-id', 'x-azure-ref', 'x-cloud-trace-context'],
  ...['x-b3-parentspanid', 'x-b3-spanid', 'x-b3-traceid', 'x-correlation-id', 'x-request-id'],
  ...['x-datadog-parent-id', 'x-datadog-trace-id', 'x-request-start'],
]);

/** Why a request was refused, in a form that can be asked again with no middleware run. */
export interface Grounds {
  /** The header that the rule is keyed by. */
  readonly keyHeader?: string | undefined;
  /** How much longer they hold; 0 if they may not. It spends and counts nothing. */
  waitMs(): number;
  count(): void;
}

/** A request as it arrived, before any middleware could change it. */
interface Arrival {
  readonly client: Client;
  readonly method: string | undefined;
  readonly url: string | undefined;
  readonly rawHeaders: readonly string[];
}

/** A refusal that the same request can be given again. */
interface Repeat extends Omit<Arrival, 'rawHeaders'> {
  /** With gaps for the values that may differ. */
  readonly rawHeaders: readonly (string | undefined)[];
  readonly grounds: Grounds;
  readonly answer: Answer;
  readonly retryAfterSeconds: number;
}

interface Client {
  /** In this second. */
  refusals: number;
  isFlooding: boolean;
  repeats: Repeat[];
}

/**
 * Answers a flood before any middleware. Only the app knows what its middleware would serve, so
 * a request is answered here only if the very same one reached the gate and was refused there in
 * this second, and the grounds still hold. That also gives it the right CORS headers.
 */
export class Floods {
  /** The clients that have been refused in this second, or flooded in the last. */
  private readonly clients = new Map<string | undefined, Client>();
  private readonly arrivals = new WeakMap<IncomingMessage, Arrival>();
  private hasFlood = false;
  private secondEndsAt = 0;

  constructor(
    private readonly services: RequestServices,
    private readonly settings: Pick<HttpSettings, 'refusalBody'>,
  ) {}

  /** Takes the place of the server's request listeners, and calls them for all but a flood. */
  guard(server: Server): void {
    const listeners = server.listeners('request') as RequestListener[];
    server.removeAllListeners('request').on('request', (request, response) => {
      if (this.hasFlood && this.answers(request, response)) return;
      for (const listener of listeners) listener.call(server, request, response);
    });
  }

  /** Called for a refusal at the gate, once `answer` has been sent. */
  note(
    address: string | undefined,
    request: IncomingMessage,
    response: Response,
    answer: Answer,
    grounds: Grounds,
  ): void {
    this.keepTime();
    const client = this.clients.get(address) ?? { refusals: 0, isFlooding: false, repeats: [] };
    if (client.refusals === 0 && this.clients.size < MOST_CLIENTS) {
      this.clients.set(address, client);
    }
    if (++client.refusals > FLOOD_REFUSALS) this.hasFlood = client.isFlooding = true;

    const arrival = this.arrivals.get(request);
    // Middleware that has read the body might serve another one.
    if (!arrival || request.readableDidRead) return;
    const { repeats } = arrival.client;
    if (repeats.length >= MOST_REPEATS || repeats.some((known) => isSame(known, arrival))) return;
    repeats.push({
      ...arrival,
      rawHeaders: this.withGaps(arrival.rawHeaders, grounds),
      grounds,
      answer: { ...answer, headers: { ...corsHeadersOf(response), ...answer.headers } },
      retryAfterSeconds: Number(answer.headers['retry-after']),
    });
  }

  private answers(request: IncomingMessage, response: ServerResponse): boolean {
    const { clientAddress, environment, refusals } = this.services;
    this.keepTime();
    const { phase } = environment.lifecycle;
    if (phase === 'draining' || phase === 'closed') return false;
    const client = this.clients.get(
      clientAddress.of(request.socket.remoteAddress, request.headers),
    );
    if (!client?.isFlooding) return false;

    const { method, url, rawHeaders } = request;
    const arrival = { client, method, url, rawHeaders };
    const repeat = client.repeats.find((known) => isSame(known, arrival));
    const waitMs = repeat?.grounds.waitMs() ?? 0;
    if (repeat && waitMs > 0 && toRetryAfterSeconds(waitMs) === repeat.retryAfterSeconds) {
      client.refusals++;
      repeat.grounds.count();
      refusals.send(repeat.answer, request as IncomingMessage & { method: string }, response);
      return true;
    }
    if (repeat) client.repeats = client.repeats.filter((known) => known !== repeat);
    if (client.repeats.length < MOST_REPEATS) this.arrivals.set(request, arrival);
    return false;
  }

  /** Each second forgets all but who is flooding, so a request of each kind meets the app again. */
  private keepTime(): void {
    const now = this.services.environment.clock.now();
    if (now < this.secondEndsAt) return;
    const follows = now < this.secondEndsAt + SECOND_MS;
    this.secondEndsAt = now + SECOND_MS;
    for (const [address, { refusals }] of this.clients) {
      if (!follows || refusals <= FLOOD_REFUSALS) this.clients.delete(address);
      else this.clients.set(address, { refusals: 0, isFlooding: true, repeats: [] });
    }
    this.hasFlood = this.clients.size > 0;
  }

  private withGaps(rawHeaders: readonly string[], { keyHeader }: Grounds) {
    // A body that is made from the request may hold its id.
    if ((this.settings.refusalBody?.length ?? 0) > 1) return rawHeaders;
    return rawHeaders.map((text, index) => {
      const name = index % 2 === 1 ? rawHeaders[index - 1]?.toLowerCase() : undefined;
      return name && name !== keyHeader && PER_REQUEST_HEADERS.has(name) ? undefined : text;
    });
  }
}

function isSame(known: Repeat, { method, url, rawHeaders }: Arrival): boolean {
  return (
    known.url === url &&
    known.method === method &&
    known.rawHeaders.length === rawHeaders.length &&
    known.rawHeaders.every((text, index) => text === undefined || text === rawHeaders[index])
  );
}

function corsHeadersOf(response: Response): HeaderValues {
  const cors = Object.entries(response.getHeaders()).filter(([name]) => CORS_HEADER.test(name));
  return Object.fromEntries(cors.map(([name, value]) => [name, [value].flat().join(', ')]));
}
