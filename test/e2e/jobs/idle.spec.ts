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
  const untilQuiet = () =>
    eventually(async () => {
      const before = commands.length;
      await sleep(1100);
      expect(commands.length - before).toBeLessThan(3);
    });
  try {
    // MONITOR makes Redis slow, above all while scripts are first sent whole.
    const resilience = { ...rig.resilience, storeTimeout: '10s' };
    const { get } = await bootApp({ resilience, providers });
    await untilQuiet();
    expect(commands.length).toBeLessThan(8 * QUEUES);

    await Promise.all(providers.map((provider) => get(provider).run('ours')));
    expect(await rig.server.client.info('clients')).toMatch(/connected_clients:\d\r/);
    await untilQuiet();
    commands.length = 0;
    const from = performance.now();
    await sleep(10_000);
    expect(commands.length).toBeLessThan((performance.now() - from) / 1000);
  } finally {
    monitor.disconnect();
  }

  await rig.bullmq('queue-7').add('other', { v: 1, json: ['from another tool'] });
  await eventually(() => expect(ran).toContain('from another tool'));
}, 60_000);
