// What the gate uses of Fastify beyond its documented API: two of an instance's private members.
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
