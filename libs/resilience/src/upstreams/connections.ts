// A balancer such as a Kubernetes Service picks a pod for each connection, so only a new connection
// can reach another pod. undici's diagnostics channels show the connections of any dispatcher.
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import type { Socket } from 'node:net';
import type { Clock } from '../core/clock.js';
import { RetryBudget } from '../core/retry-budget.js';

/** Pods that are new get their share of the traffic within about this long. */
const LIFETIME_MS = 30_000;
/** A route that always fails must not cost a handshake for each of its calls. */
const REPLACEMENTS = { percentage: 5, window: 1000, minRetries: 10 };

interface Message {
  readonly request: { readonly origin?: string | URL };
  readonly socket: Socket & { readonly alpnProtocol?: unknown };
  readonly response: { readonly statusCode: number };
}

interface Connection {
  readonly socket: Socket;
  lastRequest?: object;
  retiresAt: number;
}

/** Closes an upstream's connection between two requests, once it has failed or grown old. */
export class Connections {
  /** Set until the latest of them has closed. A request that was sent meanwhile could be given to it. */
  closing: Promise<void> | undefined;
  private readonly bySocket = new WeakMap<object, Connection>();
  private readonly byRequest = new WeakMap<object, Connection>();
  private readonly budget = new RetryBudget(REPLACEMENTS);
  private readonly listeners = Object.entries({
    'undici:client:sendHeaders': this.sent.bind(this),
    'undici:request:headers': this.answered.bind(this),
    'undici:request:trailers': this.ended.bind(this),
  }) as [string, (message: unknown) => void][];

  constructor(
    private readonly clock: Clock,
    private readonly isOurs: (origin: string) => boolean,
  ) {}

  watch(): void {
    for (const [channel, listener] of this.listeners) subscribe(channel, listener);
  }

  unwatch(): void {
    for (const [channel, listener] of this.listeners) unsubscribe(channel, listener);
  }

  private sent({ request, socket }: Message): void {
    // An HTTP/2 connection carries other requests too.
    if (socket.alpnProtocol === 'h2' || !this.isOurs(String(request.origin))) return;
    const now = this.clock.now();
    const connection: Connection = this.bySocket.get(socket) ?? {
      socket,
      retiresAt: now + LIFETIME_MS,
    };
    connection.lastRequest = request;
    this.bySocket.set(socket, connection);
    this.byRequest.set(request, connection);
    this.budget.countCalls(1, now);
  }

  private answered({ request, response }: Message): void {
    const connection = this.byRequest.get(request);
    if (connection && response.statusCode >= 500) connection.retiresAt = -Infinity;
  }

  private ended({ request }: Message): void {
    const connection = this.byRequest.get(request);
    if (connection?.lastRequest !== request) return;
    const now = this.clock.now();
    if (now < connection.retiresAt || connection.socket.destroyed || !this.budget.trySpend(now))
      return;
    const closing = new Promise<void>((resolve) =>
      connection.socket.destroy().once('close', resolve),
    ).then(() => {
      if (this.closing === closing) this.closing = undefined;
    });
    this.closing = closing;
  }
}
