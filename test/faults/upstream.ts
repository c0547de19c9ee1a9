import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { sleep } from '../support/wait.js';

const WORK_MS = 150;

/** The apps' dependency. Every job calls it too, so it knows what really ran, and where. */
export class Upstream {
  failing = false;
  /** Jobs do not end until this fulfils. */
  gate: Promise<void> | undefined;
  /** The workers that each job's token has run on. */
  readonly runs = new Map<string, string[]>();
  private readonly server = createServer(async (request, response) => {
    const { token, worker } = Object.fromEntries(new URL(request.url, this.url).searchParams);
    if (!token) return response.writeHead(this.failing ? 500 : 200).end();
    this.runs.set(token, [...(this.runs.get(token) ?? []), worker]);
    await (this.gate ?? sleep(WORK_MS));
    response.end(token);
  });

  static async start(): Promise<Upstream> {
    const upstream = new Upstream();
    upstream.server.keepAliveTimeout = 600_000;
    await once(upstream.server.listen(0, '127.0.0.1'), 'listening');
    return upstream;
  }

  get url(): string {
    return `http://127.0.0.1:${(this.server.address() as AddressInfo).port}`;
  }

  stop(): void {
    this.server.close().closeAllConnections();
  }
}
