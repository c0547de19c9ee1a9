import type { IncomingMessage, RequestListener, Server, ServerResponse } from 'node:http';
import type { Timer } from '../../../core/clock.js';
import type { LifecycleHooks } from '../../../core/environment.js';
import { toRetryAfterSeconds } from '../../../core/errors.js';
import type { HandlerPlan } from '../handler-plan.js';
import type { HttpSettings } from './http.settings.js';
import { rawRequest, type Answer, type Request, type Response } from './messages.js';
import { discardBody } from './node-internals.js';
import type { RequestServices } from './request-state.js';

/** A client that is refused more often than this in a second is flooding. */
const FLOOD_REFUSALS = 100;
const MOST_CLIENTS = 10_000;
const MOST_KINDS = 16;
const CORS_HEADER = /^(access-control-|vary$)/;

/** Proxies and tracers give each request its own value, and the body is read after the gate. */
const PER_REQUEST_HEADERS = new Set([
  ...['b3', 'baggage', 'cf-ray', 'content-length', 'sentry-trace', 'traceparent', 'tracestate'],
  ...['x-amz-cf-id', 'x-amzn-trace-id', 'x-azure-ref', 'x-cloud-trace-context'],
  ...['x-b3-parentspanid', 'x-b3-spanid', 'x-b3-traceid', 'x-correlation-id', 'x-request-id'],
  ...['x-datadog-parent-id', 'x-datadog-trace-id', 'x-request-start'],
]);

/** Why the gate refused a request, in a form that can be asked again with no middleware run. */
export interface Grounds {
  readonly plan: HandlerPlan;
  readonly address: string | undefined;
  /** The header that the rule is keyed by. */
  readonly keyHeader?: string | undefined;
  /** How much longer they hold; 0 if they may not. It spends and counts nothing. */
  waitMs(): number;
  count(): void;
}

/** The route for which a request is sure to reach the gate unchanged, if that can be known. */
export type SureRoute<R> = (request: R) => HandlerPlan | undefined;

/** A refusal that can be given again. */
interface Repeat {
  readonly grounds: Grounds;
  readonly answer: Answer;
  readonly retryAfterSeconds: number;
}

/** A request as it arrived, before any middleware could change it. */
interface Arrival {
  readonly client: Client;
  readonly method: string | undefined;
  readonly url: string | undefined;
  /** Once it has been refused, with gaps for the values that may differ. */
  readonly rawHeaders: readonly (string | undefined)[];
  route?: HandlerPlan | undefined;
}

const ARRIVAL = Symbol('arrival');
type Arrived = IncomingMessage & { [ARRIVAL]?: Arrival };

/** The refusal of any request for the route that has these headers. */
interface RouteRepeat {
  readonly method: string | undefined;
  readonly headers: readonly (readonly [name: string, value: unknown])[];
  readonly repeat: Repeat;
}

/** One address in one second. */
class Client {
  refusals = 0;
  byRequest: (Arrival & { repeat: Repeat })[] = [];
  byRoute: RouteRepeat[] = [];

  constructor(public isFlooding: boolean) {}
}

/**
 * Answers a flood before any middleware. Only the app knows what its middleware would serve, so a
 * request is answered here only if the gate refused one like it in this second, and the grounds
 * still hold. That also gives it the right CORS headers.
 */
export class Floods implements LifecycleHooks {
  /** The clients that have been refused in this second, or flooded in the last. */
  private readonly clients = new Map<string | undefined, Client>();
  /** A body that is made from the request may hold its URL or its id. */
  private readonly isBodyPerRequest: boolean;
  private hasFlood = false;
  private second: Timer | undefined;

  constructor(
    private readonly services: RequestServices,
    { refusalBody }: Pick<HttpSettings, 'refusalBody'>,
  ) {
    this.isBodyPerRequest = refusalBody !== undefined && refusalBody.length !== 1;
    services.environment.add(this);
  }

  /** Takes the place of the server's request listeners, and calls them for all but a flood. */
  guard(server: Server, routeOf?: SureRoute<IncomingMessage>): void {
    const listeners = server.listeners('request') as RequestListener[];
    server.removeAllListeners('request').on('request', (request, response) => {
      if (this.hasFlood && this.answers(request, response)) return;
      if (routeOf && this.answersByRoute(request, response, routeOf)) return;
      for (const listener of listeners) listener.call(server, request, response);
    });
  }

  /** For a request that `guard` has let pass, with a URL or headers that are new. */
  answersByRoute<R extends Request>(
    request: R,
    response: Response,
    routeOf: SureRoute<R>,
  ): boolean {
    if (!this.hasFlood || this.isBodyPerRequest) return false;
    const raw: Arrived = rawRequest(request);
    const arrival = raw[ARRIVAL];
    // CORS middleware answers these itself.
    if (!arrival || raw.method === 'OPTIONS') return false;
    const route = (arrival.route = routeOf(request));
    const { client } = arrival;
    const known = client.byRoute.find((one) => isOnRoute(one, raw, route));
    if (!known || !this.repeats(client, known.repeat, raw, response.raw ?? response)) return false;
    this.remember(arrival, known.repeat);
    return true;
  }

  /** Called for a refusal at the gate, once `answer` has been sent. */
  note(grounds: Grounds, request: Arrived, response: Response, answer: Answer): void {
    const client = this.clients.get(grounds.address) ?? new Client(false);
    if (this.clients.size < MOST_CLIENTS) this.clients.set(grounds.address, client);
    if (++client.refusals > FLOOD_REFUSALS) this.hasFlood = client.isFlooding = true;
    this.second ??= this.services.environment.clock.setTimer(this.endSecond, 1000);

    const arrival = request[ARRIVAL];
    // Middleware that has read the body might serve another one.
    if (!arrival || request.readableDidRead) return;
    const repeat = {
      grounds,
      answer: { ...answer, headers: { ...corsHeadersOf(response), ...answer.headers } },
      retryAfterSeconds: Number(answer.headers['retry-after']),
    };
    this.remember(arrival, repeat);
    const { route } = arrival;
    const { byRoute } = arrival.client;
    if (route !== grounds.plan || byRoute.length >= MOST_KINDS) return;
    if (byRoute.some((one) => isOnRoute(one, request, route))) return;
    // The first two decide the CORS headers, and the last one the quota.
    const names = ['origin', 'host', grounds.keyHeader ?? []].flat();
    const headers = names.map((name) => [name, request.headers[name]] as const);
    byRoute.push({ method: request.method, headers, repeat });
  }

  close(): void {
    this.second?.cancel();
  }

  private answers(request: Arrived, response: ServerResponse): boolean {
    const { clientAddress, environment } = this.services;
    const { phase } = environment.lifecycle;
    if (phase === 'draining' || phase === 'closed') return false;
    const client = this.clients.get(
      clientAddress.of(request.socket.remoteAddress, request.headers),
    );
    if (!client?.isFlooding) return false;

    const { method, url, rawHeaders } = request;
    const arrival = { client, method, url, rawHeaders, route: undefined };
    const known = client.byRequest.find((one) => isSame(one, arrival));
    if (known && this.repeats(client, known.repeat, request, response)) return true;
    request[ARRIVAL] = arrival;
    return false;
  }

  /** Gives the refusal again, or forgets it if it is no longer true. */
  private repeats(client: Client, repeat: Repeat, request: IncomingMessage, response: Response) {
    const waitMs = repeat.grounds.waitMs();
    if (waitMs === 0 || toRetryAfterSeconds(waitMs) !== repeat.retryAfterSeconds) {
      client.byRequest = client.byRequest.filter((one) => one.repeat !== repeat);
      client.byRoute = client.byRoute.filter((one) => one.repeat !== repeat);
      return false;
    }
    client.refusals++;
    repeat.grounds.count();
    discardBody(request);
    this.services.refusals.send(repeat.answer, request, response);
    return true;
  }

  private remember(arrival: Arrival, repeat: Repeat): void {
    const { byRequest } = arrival.client;
    if (byRequest.length >= MOST_KINDS || byRequest.some((one) => isSame(one, arrival))) return;
    const rawHeaders = arrival.rawHeaders.map((text, index, all) => {
      const name = index % 2 === 1 ? all[index - 1]?.toLowerCase() : undefined;
      const mayDiffer = name && name !== repeat.grounds.keyHeader && PER_REQUEST_HEADERS.has(name);
      return mayDiffer && !this.isBodyPerRequest ? undefined : text;
    });
    byRequest.push({ ...arrival, rawHeaders, repeat });
  }

  /** Forgets all but who is flooding, so that a request of each kind meets the app again. */
  private readonly endSecond = (): void => {
    for (const [address, { refusals }] of this.clients) {
      if (refusals > FLOOD_REFUSALS) this.clients.set(address, new Client(true));
      else this.clients.delete(address);
    }
    this.hasFlood = this.clients.size > 0;
    const { clock } = this.services.environment;
    this.second = this.hasFlood ? clock.setTimer(this.endSecond, 1000) : undefined;
  };
}

function isSame(known: Arrival, { method, url, rawHeaders }: Arrival): boolean {
  return (
    known.url === url &&
    known.method === method &&
    known.rawHeaders.length === rawHeaders.length &&
    known.rawHeaders.every((text, index) => text === undefined || text === rawHeaders[index])
  );
}

function isOnRoute(known: RouteRepeat, request: IncomingMessage, route: HandlerPlan | undefined) {
  return (
    known.repeat.grounds.plan === route &&
    known.method === request.method &&
    known.headers.every(([name, value]) => value === request.headers[name])
  );
}

function corsHeadersOf(response: Response): Answer['headers'] {
  const cors = Object.entries(response.getHeaders()).filter(([name]) => CORS_HEADER.test(name));
  return Object.fromEntries(cors.map(([name, value]) => [name, [value].flat().join(', ')]));
}
