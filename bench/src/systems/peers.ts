// The two contenders without the package.
import type { RequestListener } from 'node:http';
import { Client } from './client.js';
import { failure, Pool, type Handler, type Send, type World } from './services.js';

export interface Service {
  readonly role: 'gateway' | 'middle' | 'pod';
  readonly handler: Handler;
  readonly next: string[];
  /** Whether the pods come next. */
  readonly isLastHop: boolean;
}

export interface Contender {
  serve(service: Service): RequestListener | Promise<RequestListener>;
  /** How long a query waits for a connection. */
  readonly poolWaitMs?: number;
  close?(): Promise<unknown>;
}

const ATTEMPTS = 3;
const FAILURES_TO_EJECT = 3;

function listenerOf(handle: (route: string, kind: string) => Promise<unknown>): RequestListener {
  return ({ url = '' }, response) => {
    const [, route = '', kind = ''] = url.split('/');
    handle(route, kind).then(
      () => response.end('{}'),
      ({ status = 504 }: { status?: number }) => {
        response.statusCode = status;
        response.end('{}');
      },
    );
  };
}

/** Each call times out at the deadline. Listed pods are called in turn. */
export function plain(world: World): Contender {
  return {
    serve({ handler, next }) {
      const clients = next.map((url) => new Client(url, world.clock));
      let turn = 0;
      const send: Send = (method, path) =>
        (clients[turn++ % clients.length] as Client).ask(method, path, world.system.deadlineMs);
      return listenerOf((route, kind) => handler(route, kind, send));
    },
  };
}

/** Picks the least busy pod, retries on another, and gives up bad pods and connections. */
function careful(world: World, urls: string[]): Send {
  const { clock, system } = world;
  const pods = urls.map((url) => ({
    client: new Client(url, clock, true),
    running: 0,
    failures: 0,
    backAt: 0,
  }));
  const timeoutMs =
    system.deadlineMs * (system.order === 'in parallel' ? 0.75 : 0.75 / Math.sqrt(system.calls));
  return async (method, path) => {
    const tried = new Set<unknown>();
    for (let attempt = 1; ; attempt++) {
      const cost = (pod: (typeof pods)[number]): number =>
        pod.running + (tried.has(pod) ? 1e3 : 0) + (pod.backAt > clock.now() ? 1e6 : 0);
      const pod = pods.reduce((best, other) => (cost(other) < cost(best) ? other : best));
      tried.add(pod);
      pod.running++;
      try {
        await pod.client.ask(method, path, timeoutMs);
        pod.failures = 0;
        return;
      } catch (error) {
        const isRefusal = (error as { status?: number }).status === 503;
        if (!isRefusal && ++pod.failures >= FAILURES_TO_EJECT)
          pod.backAt = clock.now() + 3 * system.deadlineMs;
        if (attempt === ATTEMPTS || (method === 'POST' && !isRefusal)) throw error;
      } finally {
        pod.running--;
      }
    }
  };
}

/** It is told the pools' size. A gateway lets in what they can work on, and keeps a short queue. */
export function tuned(world: World): Contender {
  const { pods, pool, gateways, deadlineMs, calls, order, trouble } = world.system;
  const callsAtOnce = order === 'in parallel' ? calls : 1;
  const slots = Math.ceil((1.5 * pods * pool) / callsAtOnce / gateways);
  return {
    poolWaitMs: trouble === 'monolith' ? undefined : deadlineMs / 2,
    serve({ role, handler, next, isLastHop }) {
      const middle = isLastHop ? undefined : next.map((url) => new Client(url, world.clock))[0];
      const send: Send = middle
        ? (method, path) => middle.ask(method, path, deadlineMs)
        : careful(world, next);
      if (role !== 'gateway') return listenerOf((route, kind) => handler(route, kind, send));
      const bulkhead = new Pool(slots, world.clock);
      return listenerOf(async (route, kind) => {
        const hasRoom = route === 'checkout' || bulkhead.waiting < 4 * slots;
        if (kind === 'hit') return handler(route, kind, send);
        if (!hasRoom) throw failure(503);
        return bulkhead.use(
          () => handler(route, kind, send),
          deadlineMs / (route === 'checkout' ? 2 : 5),
        );
      });
    },
  };
}
