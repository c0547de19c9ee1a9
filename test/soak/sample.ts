import assert from 'node:assert/strict';
import { fork, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { freePort } from '../support/free-port.js';
import { send } from '../support/http-client.js';
import type { RedisServer } from '../support/redis-server.js';
import { eventually } from '../support/wait.js';

const PROBE = new URL('./probe.js', import.meta.url).href;

export const DASHBOARD_PASSWORD = 'soak';

export type Reading = Record<string, number>;

/** The built sample in its own process, with a probe inside. */
export class Sample {
  readonly readings: Reading[] = [];
  readonly snapshots: string[] = [];
  private child: ChildProcess;
  url: string;

  constructor(
    readonly name: string,
    private readonly redis?: RedisServer,
  ) {}

  async start(mainFile: string): Promise<void> {
    const port = await freePort();
    this.url = `http://127.0.0.1:${port}`;
    this.child = fork(mainFile, {
      env: { PORT: `${port}`, REDIS_URL: this.redis?.url ?? '', DASHBOARD_PASSWORD },
      execArgv: ['--expose-gc', '--import', PROBE],
      stdio: ['ignore', 'ignore', 'inherit', 'ipc'],
    });
    await eventually(async () => {
      assert.equal((await send(this.url, 'GET', '/health/live')).status, 200);
    }, 60_000);
  }

  async measure(): Promise<Reading> {
    const reading = await this.askProbe({});
    if (this.redis) {
      const info = await this.redis.client.info('clients');
      reading.redisClients = Number(/connected_clients:(\d+)/.exec(info)[1]);
    }
    this.readings.push(reading);
    return reading;
  }

  async snapshot(folder: string): Promise<void> {
    await mkdir(folder, { recursive: true });
    const snapshotFile = join(folder, `${this.name}-${this.snapshots.length + 1}.heapsnapshot`);
    await this.askProbe({ snapshotFile });
    this.snapshots.push(snapshotFile);
  }

  stop(): void {
    this.child?.kill('SIGKILL');
  }

  private async askProbe(message: object) {
    assert(this.child.connected, `The sample (${this.name}) has ended`);
    this.child.send(message);
    const [reply] = await once(this.child, 'message', { signal: AbortSignal.timeout(180_000) });
    return reply;
  }
}
