import { fork, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { Load } from './load.js';

export const ORIGIN = 'https://shop.example';
const HEADERS = `host: bench\r\norigin: ${ORIGIN}\r\naccept: */*\r\ncookie: theme=dark; visit=12\r\n`;

export interface Probe {
  method: 'GET' | 'POST';
  body?: string;
  status: number;
}

/** The quickest limiter for each adapter. */
export const PEERS = { Express: 'express-rate-limit', Fastify: '@fastify/rate-limit' };

export const CPU = { unit: 'µs of CPU a request', better: 'lower' } as const;

/** One app in a server's process, whose CPU time is what gets measured. */
export class Contender {
  private constructor(
    private readonly child: ChildProcess,
    private readonly port: number,
    private readonly load: Load,
  ) {}

  /** Starts them in one process, since two processes differ by more than a limiter costs. */
  static async start(platform: string, ...names: string[]): Promise<Map<string, Contender>> {
    const child = fork(new URL('server.js', import.meta.url), [platform, ORIGIN, ...names]);
    const [ports] = (await once(child, 'message')) as [number[]];
    const contenders = new Map<string, Contender>();
    for (const [index, name] of names.entries()) {
      const port = ports[index] ?? NaN;
      contenders.set(name, new Contender(child, port, await Load.connect(port)));
    }
    return contenders;
  }

  static async stop(contenders: Iterable<Contender>): Promise<void> {
    const all = [...contenders];
    for (const { load } of all) load.close();
    for (const { child } of all) {
      if (!child.connected) continue;
      child.disconnect();
      await once(child, 'exit');
    }
  }

  /** One request as a browser would send it, for a look at the answer. */
  fetch(method = 'GET'): Promise<Response> {
    return fetch(`http://127.0.0.1:${this.port}/items`, { method, headers: { origin: ORIGIN } });
  }

  /** Microseconds of CPU for each request. */
  async cpuPerRequest(probe: Probe, count: number): Promise<number> {
    const { method, body = '', status } = probe;
    const type = body && `content-type: application/json\r\ncontent-length: ${body.length}\r\n`;
    const request = Buffer.from(`${method} /items HTTP/1.1\r\n${HEADERS}${type}\r\n${body}`);
    const before = await this.cpuTime();
    await this.load.send(request, count, status);
    return ((await this.cpuTime()) - before) / count;
  }

  private async cpuTime(): Promise<number> {
    this.child.send('cpu');
    const [{ user, system }] = (await once(this.child, 'message')) as [NodeJS.CpuUsage];
    return user + system;
  }
}
