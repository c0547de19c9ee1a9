import { send } from '../support/http-client.js';
import { startFixture, type Fixture } from '../support/process.js';
import { sleep } from '../support/wait.js';
import { MODULE, SLACK_MS } from './settings.js';

const ROLES = [
  { adapter: 'express', worker: true },
  { adapter: 'fastify', worker: true },
  { adapter: 'express', worker: false },
  { adapter: 'fastify', worker: false },
];

export interface Instance {
  name: string;
  role: (typeof ROLES)[number];
  url: string;
  process: Fixture;
  signal?: 'SIGKILL' | 'SIGTERM';
}

/** Four app processes. All take requests, and two also run jobs. */
export class Fleet {
  /** Those that a load balancer would send requests to. */
  serving: Instance[] = [];
  readonly everStarted: Instance[] = [];
  private launches = 0;

  constructor(private readonly addresses: { redis: unknown; upstream: string }) {}

  async start(): Promise<void> {
    this.serving = await Promise.all(ROLES.map((role) => this.launch(role)));
  }

  /** Signals an instance, and starts another in its place once it has gone. */
  async replace(instance: Instance, signal: Instance['signal']): Promise<void> {
    instance.signal = signal;
    instance.process.child.kill(signal);
    if (signal === 'SIGTERM') await sleep(MODULE.shutdownDelay / 3);
    this.serving = this.serving.filter((other) => other !== instance);
    const patienceMs = MODULE.shutdownDelay + MODULE.shutdownTimeout + SLACK_MS;
    await Promise.race([instance.process.exited, sleep(patienceMs, undefined, { ref: false })]);
    await instance.process.stop();
    const successor = await this.launch(instance.role);
    this.serving.push(successor);
  }

  async stop(): Promise<void> {
    await Promise.all(this.everStarted.map(({ process }) => process.stop()));
  }

  private async launch(role: Instance['role']): Promise<Instance> {
    const name = `${role.adapter}-${role.worker ? 'worker' : 'producer'}-${++this.launches}`;
    const INSTANCE = JSON.stringify({ name, ...role, ...this.addresses });
    const process = await startFixture('fault-instance', { INSTANCE });
    const instance = { name, role, url: process.ready.url, process };
    this.everStarted.push(instance);
    return instance;
  }
}

/** Reads one of the routes that show an instance's state. */
export async function read({ url }: Instance, path: string): Promise<any> {
  const { body, text } = await send(url, 'GET', path, { signal: AbortSignal.timeout(5000) });
  return body ?? text;
}
