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

/** The instance's own list, in order. Routes copy it when the app is ready. */
export function requestHooks(app: object): Hook[] {
  return (member(app, 'fastify.hooks') as { onRequest?: Hook[] } | undefined)?.onRequest ?? [];
}

/** Whether it is the hook in which all middleware runs. */
export function runsMiddleware(hook: Hook): boolean {
  return hook.name === 'runMiddie';
}

/** Moves the hooks that match, and come after the one for middleware, to just before it. */
export function moveBeforeMiddleware(app: object, matches: (hook: Hook) => boolean): void {
  const hooks = requestHooks(app);
  const position = hooks.findIndex(runsMiddleware);
  if (position < 0) return;
  const later = hooks.splice(position);
  hooks.push(...later.filter(matches), ...later.filter((hook) => !matches(hook)));
}

/** How much middleware there is; `undefined` if that cannot be told. */
export function countMiddleware(app: object): number | undefined {
  return (member(app, 'fastify-middie-middlewares') as unknown[] | undefined)?.length;
}
