import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { Injectable, type OnModuleDestroy, type OnModuleInit } from '@nestjs/common';

export const UPSTREAM_MODES = ['healthy', 'failing', 'slow'] as const;
export type UpstreamMode = (typeof UPSTREAM_MODES)[number];

const SLOW_ANSWER_MS = 5000;

/** Plays a payment provider: a real HTTP server on loopback that can be told to misbehave. */
@Injectable()
export class Upstream implements OnModuleInit, OnModuleDestroy {
  mode: UpstreamMode = 'healthy';
  calls = 0;

  private readonly server = createServer((_request, response) => {
    this.answer(response);
  });

  get url(): string {
    return `http://127.0.0.1:${(this.server.address() as AddressInfo).port}`;
  }

  async onModuleInit(): Promise<void> {
    await once(this.server.listen(0, '127.0.0.1'), 'listening');
  }

  onModuleDestroy(): void {
    this.server.close().closeAllConnections();
  }

  private answer(response: ServerResponse): void {
    this.calls++;
    const accept = () => response.end(JSON.stringify({ id: randomUUID() }));
    if (this.mode === 'healthy') accept();
    else if (this.mode === 'slow') setTimeout(accept, SLOW_ANSWER_MS).unref();
    else response.writeHead(500).end();
  }
}
