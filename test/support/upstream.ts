import { once } from 'node:events';
import { createServer, type ServerResponse } from 'node:http';
import type { AddressInfo, Server, Socket } from 'node:net';
import { afterEach } from '@jest/globals';

const stoppers: (() => void)[] = [];

afterEach(() => {
  for (const stop of stoppers.splice(0)) stop();
});

/** Listens on a loopback port until the end of the test. */
export async function serve(server: Server): Promise<number> {
  const sockets = new Set<Socket>();
  server.on('connection', (socket) => sockets.add(socket.on('error', () => undefined)));
  stoppers.push(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return (server.address() as AddressInfo).port;
}

export type Behaviour = number | 'hang' | ((response: ServerResponse) => unknown);

/** An HTTP dependency that counts its calls and answers as `behaviour` says at the time. */
export async function startUpstream(behaviour: Behaviour = 200) {
  const upstream = {
    behaviour,
    url: '',
    calls: 0,
    /** Requests with no answer whose socket is still open. */
    hanging: new Set<ServerResponse>(),
  };
  const server = createServer((_request, response) => {
    const { behaviour } = upstream;
    upstream.calls++;
    upstream.hanging.add(response.on('close', () => upstream.hanging.delete(response)));
    if (typeof behaviour === 'function') behaviour(response);
    else if (behaviour !== 'hang') response.writeHead(behaviour).end('"answer"');
  });
  upstream.url = `http://127.0.0.1:${await serve(server)}`;
  return upstream;
}

export type Upstream = Awaited<ReturnType<typeof startUpstream>>;
