import { expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Backpressure } from 'nestjs-breakwater';
import { bootApp } from '../../support/app.js';
import { useJobsRedis } from '../../support/durable-rig.js';
import { eventually, sleep } from '../../support/wait.js';

const rig = useJobsRedis();
const QUEUES = 50;

it('costs Redis little at boot, and under a command a second while idle, with 50 queues', async () => {
  const ran = [];
  const providers = Array.from({ length: QUEUES }, (_, index) => {
    @Injectable()
    class Jobs {
      @Backpressure({ name: `queue-${index}`, durable: true })
      async run(input: unknown) {
        ran.push(input);
      }
    }
    return Jobs;
  });
  const commands: string[] = [];
  const monitor = await rig.server.client.monitor();
  monitor.on('monitor', (_time, [name], source) => source !== 'lua' && commands.push(name));
  /** The commands of the next `ms`. MONITOR's stream may lag, so two echoes mark that time in it. */
  const commandsIn = async (ms: number) => {
    const echo = async () => {
      const from = commands.length;
      await rig.server.client.echo('');
      await eventually(() => expect(commands.slice(from)).toContain('echo'));
      return commands.indexOf('echo', from);
    };
    const start = await echo();
    await sleep(ms);
    return commands.slice(start + 1, await echo());
  };
  // A busy machine may take any time to wind down, but a queue that polls never has such a spell.
  const untilQuietFor = (seconds: number) =>
    eventually(
      async () => expect((await commandsIn(1000 * seconds)).length).toBeLessThan(seconds),
      30_000,
    );
  try {
    // MONITOR makes Redis slow, above all while scripts are first sent whole.
    const resilience = { ...rig.resilience, storeTimeout: '10s' };
    const { get } = await bootApp({ resilience, providers });
    await untilQuietFor(2);
    expect(commands.length).toBeLessThan(8 * QUEUES);

    await Promise.all(providers.map((provider) => get(provider).run('ours')));
    expect(await rig.server.client.info('clients')).toMatch(/connected_clients:\d\r/);
    await untilQuietFor(2);
    await untilQuietFor(10);
  } finally {
    monitor.disconnect();
  }

  await rig.bullmq('queue-7').add('other', { v: 1, json: ['from another tool'] });
  await eventually(() => expect(ran).toContain('from another tool'), 20_000);
}, 150_000);
