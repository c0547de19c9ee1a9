import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { freePort } from './free-port.js';
import { RedisServer } from './redis-server.js';
import { eventually } from './wait.js';

const NAME = 'main';

/** A master, its replica and one sentinel that fails over within about two seconds. */
export class RedisSentinel {
  private constructor(
    readonly master: RedisServer,
    readonly replica: RedisServer,
    readonly sentinel: RedisServer,
  ) {}

  /** `args` are for the two data servers. */
  static async start(args: string[] = []): Promise<RedisSentinel> {
    const master = await RedisServer.start([...args, '--repl-diskless-sync-delay', '0']);
    const replica = await RedisServer.start([
      ...args,
      '--replicaof',
      '127.0.0.1',
      `${master.port}`,
    ]);
    await eventually(async () => assert.match(await master.client.info(), /state=online/));
    const config = join(master.directory, 'sentinel.conf');
    const lines = [
      `sentinel monitor ${NAME} 127.0.0.1 ${master.port} 1`,
      `sentinel down-after-milliseconds ${NAME} 1000`,
      `sentinel failover-timeout ${NAME} 3000`,
    ];
    writeFileSync(config, lines.join('\n'));
    const sentinel = new RedisServer(await freePort(), [config, '--sentinel']);
    await sentinel.launch();
    await eventually(async () => {
      const replicas = await sentinel.client.call('SENTINEL', 'REPLICAS', NAME);
      assert.match(JSON.stringify(replicas), /"master-link-status","ok"/);
    }, 20_000);
    return new RedisSentinel(master, replica, sentinel);
  }

  /** ioredis options that find the present master. */
  get options() {
    return { sentinels: [{ host: '127.0.0.1', port: this.sentinel.port }], name: NAME };
  }

  async stop(): Promise<void> {
    for (const server of [this.sentinel, this.replica, this.master]) await server.stop();
  }
}
