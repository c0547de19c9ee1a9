// What the gate uses of Fastify beyond its documented API: an instance's private members.
import type { Server } from 'node:http';

type Hook = (...args: never[]) => unknown;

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

/**
 * Moves the `onRequest` hooks with these names to just before the one in which all middleware runs.
 * Names outlast a tracing agent's wrappers. Routes copy the list when the app is ready.
 */
export function moveBeforeMiddleware(app: object, names: readonly string[]): void {
  const hooks = (member(app, 'fastify.hooks') as { onRequest?: Hook[] } | undefined)?.onRequest;
  const position = hooks?.findIndex(({ name }) => name === 'runMiddie') ?? -1;
  if (!hooks || position < 0) return;
  const later = hooks.splice(position);
  const moves = ({ name }: Hook): boolean => names.includes(name);
  hooks.push(...later.filter(moves), ...later.filter((hook) => !moves(hook)));
}
