import { fork, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { Load } from './load.js';

export const ORIGIN = 'https://shop.example';
const HEADERS = `host: bench\r\norigin: ${ORIGIN}\r\naccept: */*\r\ncookie: theme=dark; visit=12\r\n`;

export interface Probe {
  method: 'GET' | 'POST';
  path: string;
  body?: string;
  status: number;
  /** Sent to an app in the same process that has no limiter at all. */
  unprotected?: boolean;
}

export const CPU = { unit: 'µs of CPU a request', better: 'lower' } as const;

/** A server in its own process, whose CPU time is what gets measured. */
export class Contender {
  private constructor(
    private readonly child: ChildProcess,
    private readonly port: number,
    private readonly load: Load,
    private readonly unprotectedLoad: Load,
  ) {}

  static async start(platform: string, name: string): Promise<Contender> {
    const child = fork(new URL('server.js', import.meta.url), [platform, name, ORIGIN]);
    const [ports] = (await once(child, 'message')) as [{ port: number; unprotectedPort: number }];
    const { port, unprotectedPort } = ports;
    return new Contender(
      child,
      port,
      await Load.connect(port),
      await Load.connect(unprotectedPort),
    );
  }

  /** One request as a browser would send it, for a look at the answer. */
  fetch(path: string, method = 'GET'): Promise<Response> {
    return fetch(`http://127.0.0.1:${this.port}${path}`, { method, headers: { origin: ORIGIN } });
  }

  /** Microseconds of CPU for each request. */
  async cpuPerRequest(probe: Probe, count: number): Promise<number> {
    const { method, path, body = '', status } = probe;
    const type = body && `content-type: application/json\r\ncontent-length: ${body.length}\r\n`;
    const request = Buffer.from(`${method} ${path} HTTP/1.1\r\n${HEADERS}${type}\r\n${body}`);
    const before = await this.cpuTime();
    await (probe.unprotected ? this.unprotectedLoad : this.load).send(request, count, status);
    return ((await this.cpuTime()) - before) / count;
  }

  async stop(): Promise<void> {
    this.load.close();
    this.unprotectedLoad.close();
    this.child.disconnect();
    await once(this.child, 'exit');
  }

  private async cpuTime(): Promise<number> {
    this.child.send('cpu');
    const [{ user, system }] = (await once(this.child, 'message')) as [NodeJS.CpuUsage];
    return user + system;
  }
}
