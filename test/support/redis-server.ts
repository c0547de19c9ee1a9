import { spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Redis } from 'ioredis';
import { freePort } from './free-port.js';

/** A real redis-server of the test's own, on a free loopback port. */
export class RedisServer {
  readonly directory = mkdtempSync(join(tmpdir(), 'breakwater-redis-'));
  private process: ChildProcess | undefined;
  private inspector: Redis | undefined;

  /** `args` come first on the command line, so they may start with a config file. */
  constructor(
    readonly port: number,
    private readonly args: string[] = [],
  ) {}

  static async start(args: string[] = []): Promise<RedisServer> {
    const server = new RedisServer(await freePort(), args);
    await server.launch();
    return server;
  }

  get url(): string {
    return `redis://127.0.0.1:${this.port}`;
  }

  /** A connection for the test to look at the data with. */
  get client(): Redis {
    return (this.inspector ??= new Redis(this.url).on('error', () => undefined));
  }

  /** Starts the server, or starts it again on the same port and directory after `kill`. */
  async launch(): Promise<void> {
    const place = ['--port', `${this.port}`, '--bind', '127.0.0.1', '--dir', this.directory];
    const child = spawn('redis-server', [...this.args, ...place, '--save', '']);
    this.process = child;
    let log = '';
    await new Promise<void>((resolve, reject) => {
      child.on('error', reject);
      child.on('exit', () => reject(new Error(`redis-server did not start:\n${log}`)));
      child.stdout.on('data', (chunk) => {
        log = log.slice(-4000) + chunk;
        if (/Ready to accept connections|Sentinel ID is/.test(log)) resolve();
      });
    });
  }

  freeze(): void {
    this.process?.kill('SIGSTOP');
  }

  thaw(): void {
    this.process?.kill('SIGCONT');
  }

  async kill(): Promise<void> {
    const child = this.process;
    this.process = undefined;
    this.inspector?.disconnect();
    this.inspector = undefined;
    if (child?.kill('SIGKILL')) await once(child, 'exit');
  }

  async stop(): Promise<void> {
    await this.kill();
    rmSync(this.directory, { recursive: true, force: true });
  }
}
