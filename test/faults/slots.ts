import assert from 'node:assert/strict';
import { startFixture, type Fixture } from '../support/process.js';
import { RedisServer } from '../support/redis-server.js';
import { TcpProxy } from '../support/tcp-proxy.js';
import { eventually, sleep } from '../support/wait.js';
import { Random } from './random.js';

const SLOTS = 6;
const STALL_TIMEOUT_MS = 3000;

/** Strikes a fleet that shares slots. After each fault all are in use again, and never one more. */
export async function strikeSlots(seed: string): Promise<boolean[]> {
  const server = await RedisServer.start();
  const proxy = await TcpProxy.start(server.port);
  const { client } = server;
  const start = () =>
    startFixture('slot-holder', {
      REDIS_URL: proxy.url,
      WITNESS_URL: server.url,
      SLOTS: `${SLOTS}`,
      STALL_TIMEOUT: `${STALL_TIMEOUT_MS}`,
    });
  const fleet: Fixture[] = await Promise.all([start(), start(), start()]);
  const mostSeen = async () => Math.max(...(await client.hkeys('seen')).map(Number));

  async function expectAllInUse(timeoutMs: number) {
    assert((await mostSeen()) <= SLOTS, `${await mostSeen()} calls ran at once`);
    await client.del('seen');
    await eventually(async () => assert.equal(await mostSeen(), SLOTS), timeoutMs);
  }

  /** Stops an instance at a moment when it has slots, and stops counting the work that it had begun. */
  async function freeze(instance: Fixture): Promise<void> {
    await eventually(async () => {
      instance.child.kill('SIGCONT');
      await sleep(20);
      instance.child.kill('SIGSTOP');
      await sleep(20);
      assert((await client.scard(`working:${instance.child.pid}`)) > 0);
    });
    await client.del(`working:${instance.child.pid}`);
  }

  const faults = {
    async 'an instance is killed'() {
      const instance = fleet.shift();
      await freeze(instance).finally(() => instance.stop());
      await expectAllInUse(STALL_TIMEOUT_MS + 1000);
      fleet.push(await start());
    },
    async 'an instance is frozen'() {
      const [{ child }] = fleet;
      await freeze(fleet[0]);
      await expectAllInUse(STALL_TIMEOUT_MS + 1000).finally(() => child.kill('SIGCONT'));
    },
    async 'replies are lost'() {
      for (let cut = 0; cut < 3; cut++) {
        proxy.replies = 'cut-once';
        await sleep(700);
      }
    },
    async 'waiters are cancelled'() {
      await Promise.all(fleet.map((instance) => instance.ask({ cancels: true })));
      await sleep(1500);
      await Promise.all(fleet.map((instance) => instance.ask({ cancels: false })));
    },
  };

  const results: boolean[] = [];
  try {
    for (const [name, strike] of new Random(seed).shuffle(Object.entries(faults))) {
      try {
        await strike();
        await expectAllInUse(STALL_TIMEOUT_MS + 2000);
        for (const instance of fleet) {
          const { completed } = await instance.ask({});
          await eventually(async () => assert((await instance.ask({})).completed > completed));
        }
        console.log(`ok      shared slots: ${name}`);
        results.push(true);
      } catch (error) {
        console.log(`FAILED  shared slots: ${name}: ${error.message}`);
        results.push(false);
        await client.del('seen');
      }
    }
  } finally {
    await Promise.all(fleet.map((instance) => instance.stop()));
    await proxy.stop();
    await server.stop();
  }
  return results;
}
