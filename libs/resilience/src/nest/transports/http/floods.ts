import type { IncomingMessage, RequestListener, Server, ServerResponse } from 'node:http';
import type { Timer } from '../../../core/clock.js';
import type { LifecycleHooks } from '../../../core/environment.js';
import { toRetryAfterSeconds } from '../../../core/errors.js';
import type { HttpSettings } from './http.settings.js';
import type { Answer, Response } from './messages.js';
import type { RequestServices } from './request-state.js';

/** A client that is refused more often than this in a second is flooding. */
const FLOOD_REFUSALS = 100;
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

/** Why the gate refused a request, in a form that can be asked again with no middleware run. */
export interface Grounds {
  readonly address: string | undefined;
  /** The header that the rule is keyed by. */
  readonly keyHeader?: string | undefined;
  /** How much longer they hold; 0 if they may not. It spends and counts nothing. */
  waitMs(): number;
  count(): void;
}

/** A request as it arrived, before any middleware could change it. */
interface Arrival {
  readonly method?: string | undefined;
  readonly url?: string | undefined;
  /** In a repeat, a value that may differ is left out. */
  readonly rawHeaders: readonly (string | undefined)[];
}

/** A refused request, and the answer that its like will get. */
interface Repeat extends Arrival {
  readonly grounds: Grounds;
  readonly answer: Answer;
}

/** One address in one second. */
class Client {
  refusals = 0;
  readonly repeats: Repeat[] = [];

  constructor(public isFlooding: boolean) {}
}

/**
 * Answers a flood before any middleware. Only the app knows what its middleware would serve, so a
 * request is answered here only if the gate refused the same one in this second, and the grounds
 * still hold. That also gives it the right CORS headers.
 */
export class Floods implements LifecycleHooks {
  /** The clients that have been refused in this second, or flooded in the last. */
  private readonly clients = new Map<string | undefined, Client>();
  /** The requests of flooding clients that went on to the app. */
  private readonly arrivals = new WeakMap<IncomingMessage, { client: Client; arrival: Arrival }>();
  /** A body that is made from the request may hold its id. */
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

  /** Takes the place of the server's request listeners, and calls them for all but a repeat. */
  guard(server: Server): void {
    const listeners = server.listeners('request') as RequestListener[];
    server.removeAllListeners('request').on('request', (request, response) => {
      if (this.hasFlood && this.answers(request, response)) return;
      for (const listener of listeners) listener.call(server, request, response);
    });
  }

  /** Called for a refusal at the gate, once `answer` has been sent. */
  note(grounds: Grounds, request: IncomingMessage, response: Response, answer: Answer): void {
    this.countRefusal(grounds.address);
    const noted = this.arrivals.get(request);
    // Middleware that has read the body might serve another one.
    if (!noted || request.readableDidRead) return;
    const { client, arrival } = noted;
    const { repeats } = client;
    if (repeats.length >= MOST_REPEATS || repeats.some((one) => isSame(one, arrival))) return;
    repeats.push({
      ...(this.isBodyPerRequest ? arrival : withoutIds(arrival, grounds.keyHeader)),
      grounds,
      answer: { ...answer, headers: { ...corsHeadersOf(response), ...answer.headers } },
    });
  }

  close(): void {
    this.second?.cancel();
  }

  private answers(request: IncomingMessage, response: ServerResponse): boolean {
    const { clientAddress, environment, refusals } = this.services;
    const { phase } = environment.lifecycle;
    if (phase === 'draining' || phase === 'closed') return false;
    const address = clientAddress.of(request.socket.remoteAddress, request.headers);
    const client = this.clients.get(address);
    if (!client?.isFlooding) return false;

    const repeat = client.repeats.find((one) => isSame(one, request));
    if (repeat && isStillTrue(repeat)) {
      client.refusals++;
      repeat.grounds.count();
      refusals.send(repeat.answer, request, response);
      return true;
    }
    if (repeat) client.repeats.splice(client.repeats.indexOf(repeat), 1);
    const { method, url, rawHeaders } = request;
    this.arrivals.set(request, { client, arrival: { method, url, rawHeaders } });
    return false;
  }

  private countRefusal(address: string | undefined): void {
    const client = this.clients.get(address) ?? new Client(false);
    if (this.clients.size < MOST_CLIENTS) this.clients.set(address, client);
    if (++client.refusals > FLOOD_REFUSALS) this.hasFlood = client.isFlooding = true;
    this.second ??= this.services.environment.clock.setTimer(this.endSecond, 1000);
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

function isSame(repeat: Repeat, { method, url, rawHeaders }: Arrival): boolean {
  return (
    repeat.url === url &&
    repeat.method === method &&
    repeat.rawHeaders.length === rawHeaders.length &&
    repeat.rawHeaders.every((text, index) => text === undefined || text === rawHeaders[index])
  );
}

function isStillTrue({ grounds, answer }: Repeat): boolean {
  const waitMs = grounds.waitMs();
  return waitMs > 0 && toRetryAfterSeconds(waitMs) === Number(answer.headers['retry-after']);
}

function withoutIds(arrival: Arrival, keyHeader: string | undefined): Arrival {
  const rawHeaders = arrival.rawHeaders.map((text, index, all) => {
    const name = index % 2 === 1 ? all[index - 1]?.toLowerCase() : undefined;
    return name && name !== keyHeader && PER_REQUEST_HEADERS.has(name) ? undefined : text;
  });
  return { ...arrival, rawHeaders };
}

function corsHeadersOf(response: Response): Answer['headers'] {
  const cors = Object.entries(response.getHeaders()).filter(([name]) => CORS_HEADER.test(name));
  return Object.fromEntries(cors.map(([name, value]) => [name, [value].flat().join(', ')]));
}
