// What the gate uses of Fastify beyond its documented API: an instance's private members.
import type { Server } from 'node:http';

function member(app: object, name: string): unknown {
  const key = Object.getOwnPropertySymbols(app).find(({ description }) => description === name);
  return key && Reflect.get(app, key);
}

/** `initialConfig` leaves this one out. */
export function chosenTrustProxy(app: object): unknown {
  return (member(app, 'fastify.options') as { trustProxy?: unknown } | undefined)?.trustProxy;
}

/** Told to listen on `localhost`, Fastify starts a server for each further address of that name. */
export function furtherServers(app: object): Server[] {
  return (member(app, 'fastify.serverBindings') ?? []) as Server[];
}

/** The instance's own list, in order. Routes copy it when the app is ready. */
export function requestHooks(app: object): object[] {
  return (member(app, 'fastify.hooks') as { onRequest?: object[] } | undefined)?.onRequest ?? [];
}

/** Whether it is the hook in which all middleware runs. */
export function runsMiddleware(hook: object): boolean {
  return (hook as { name: string }).name === 'runMiddie';
}

/** How much middleware there is; `undefined` if that cannot be told. */
export function countMiddleware(app: object): number | undefined {
  return (member(app, 'fastify-middie-middlewares') as unknown[] | undefined)?.length;
}
