// What the services of a system do, whoever protects them.
import { once } from 'node:events';
import { createServer, type RequestListener, type Server } from 'node:http';
import type { AddressInfo, Socket } from 'node:net';
import { randomFrom, type System } from './system.js';
import type { VirtualClock } from './virtual-clock.js';

/** Calls the next service. */
export type Send = (method: 'GET' | 'POST', path: string) => Promise<unknown>;

/** `route` is `browse`, `checkout`, `light` or `stock`. `kind` marks an odd request. */
export type Handler = (route: string, kind: string, send: Send) => Promise<unknown>;

export const failure = (status: number): Error => Object.assign(new Error('failed'), { status });

/** A pool of connections, which queues without limit. */
export class Pool {
  private readonly waiters = new Set<() => void>();

  constructor(
    private free: number,
    private readonly clock: VirtualClock,
  ) {}

  get waiting(): number {
    return this.waiters.size;
  }

  /** A wait past `longestWaitMs` is refused. */
  async use<T>(work: () => Promise<T>, longestWaitMs = Infinity): Promise<T> {
    if (this.free > 0) this.free--;
    else {
      await new Promise<void>((resolve, reject) => {
        this.waiters.add(resolve);
        const giveUp = () => this.waiters.delete(resolve) && reject(failure(503));
        if (longestWaitMs < Infinity) this.clock.setTimer(giveUp, longestWaitMs);
      });
    }
    return work().finally(() => {
      const [next] = this.waiters;
      if (next && this.waiters.delete(next)) next();
      else this.free++;
    });
  }
}

/** One play of a system. */
export class World {
  isTroubled = false;
  callsWhileDown = 0;
  readonly random: () => number;
  private readonly servers: Server[] = [];

  constructor(
    readonly system: System,
    readonly clock: VirtualClock,
  ) {
    this.random = randomFrom(system.seed + 1e6);
  }

  /** A pod's handler: one query, which nothing can cancel. */
  pod(index: number, connections: number, longestWaitMs?: number): Handler {
    const { system, clock } = this;
    const pool = new Pool(connections, clock);
    return async (_route, kind) => {
      const trouble = this.isTroubled ? system.trouble : 'none';
      if (trouble === 'down') this.callsWhileDown++;
      const isBad = kind === 'bad' || trouble === 'down' || (trouble === 'pod' && index === 0);
      if (isBad) throw failure(500);
      if (kind === 'hung' || (trouble === 'hang' && index === 0))
        await new Promise(() => undefined);
      const stages = system.order === 'in parallel' ? 1 : system.calls;
      if (kind === 'slow') await clock.sleep((0.9 * system.deadlineMs) / stages);
      if (trouble === 'room') return clock.sleep((0.7 * system.deadlineMs) / stages);
      const spread = system.isSteady ? 1 : -Math.log(this.random());
      const queryMs = system.queryMs * spread * (trouble === 'slow' ? 3 : 1);
      return pool.use(() => clock.sleep(queryMs), longestWaitMs);
    };
  }

  /** The handler that makes a request's calls to the pods. */
  readonly order: Handler = async (route, kind, send) => {
    const { calls, order } = this.system;
    const count = kind === 'hit' ? 0 : route === 'light' ? 1 : calls;
    const call = (index: number) =>
      send(
        order === 'then a POST' && index > 0 && index === count - 1 ? 'POST' : 'GET',
        `/stock/${kind}`,
      );
    if (order === 'in parallel')
      await Promise.all(Array.from({ length: count }, (_, n) => call(n)));
    else for (let index = 0; index < count; index++) await call(index);
  };

  readonly relay: Handler = (route, kind, send) => send(this.methodOf(route), `/${route}/${kind}`);

  methodOf(route: string): 'GET' | 'POST' {
    const { order, calls } = this.system;
    return order === 'then a POST' && calls > 1 && route !== 'light' ? 'POST' : 'GET';
  }

  /** Gives the URLs by which the pods are reached. */
  async expose(pods: RequestListener[]): Promise<string[]> {
    const { address } = this.system;
    if (address === 'listed') return Promise.all(pods.map((pod) => this.listen(pod)));
    const podOf = new WeakMap<Socket, RequestListener | undefined>();
    const balancer: RequestListener = (request, response) => {
      const { socket } = request;
      if (address === 'by request' || !podOf.has(socket))
        podOf.set(socket, pods[Math.floor(this.random() * pods.length)]);
      podOf.get(socket)?.(request, response);
    };
    return [await this.listen(balancer)];
  }

  async listen(listener: RequestListener): Promise<string> {
    // No connection may close by the real clock.
    const server = createServer({ keepAliveTimeout: 600_000, requestTimeout: 0 }, listener);
    await once(server.listen({ port: 0, host: '127.0.0.1', backlog: 4096 }), 'listening');
    this.servers.push(server);
    return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  }

  close(): void {
    for (const server of this.servers) server.close().closeAllConnections();
  }
}
