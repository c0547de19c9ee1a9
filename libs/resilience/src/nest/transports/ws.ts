import type { IncomingHttpHeaders } from 'node:http';
import type { ApplicationConfig } from '@nestjs/core';
import { loadPeer } from '../../core/optional-peer.js';
import type { MessageTransport } from './message-state.js';
import { onSocketClient } from '../internals/handlers.js';

/** Socket.IO's handshake, or the HTTP request that opened a `ws` connection. */
interface Opening {
  address?: string;
  socket?: { remoteAddress?: string };
  headers?: IncomingHttpHeaders;
  user?: unknown;
}

interface Client {
  handshake?: Opening;
  request?: Opening;
  data?: { user?: unknown };
  user?: unknown;
  listenerCount?(event: string): number;
  on(event: 'exception', listener: (data: object) => void): unknown;
  send(text: string): void;
}

export async function wsTransport(config: ApplicationConfig): Promise<MessageTransport> {
  const { WsException } = await loadPeer('@nestjs/websockets', 'A gateway');
  // `ws` does not keep the opening request.
  const openings = new WeakMap<object, Opening | undefined>();
  onSocketClient(config, (client, request) => openings.set(client, request as Opening | undefined));

  return {
    senderOf(host) {
      const client = host.getArgByIndex<Client>(0);
      const opening = client.handshake ?? openings.get(client) ?? client.request;
      return {
        request: client,
        peer: client.handshake?.address ?? opening?.socket?.remoteAddress,
        headers: opening?.headers,
        holders: [client, client.data, opening, client.request],
      };
    },

    refuse(error, host) {
      relayRefusals(host.getArgByIndex<Client>(0));
      return new WsException({ status: 'error', ...(error.getResponse() as object) });
    },
  };
}

/** Nest 11 emits an exception on a `ws` client, as for Socket.IO, which sends it nowhere. */
function relayRefusals(client: Client): void {
  if (client.handshake || client.listenerCount?.('exception') !== 0) return;
  client.on('exception', (data) => {
    if ('retryAfterSeconds' in data) client.send(JSON.stringify({ event: 'exception', data }));
  });
}
