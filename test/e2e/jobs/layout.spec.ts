import { expect, it, jest } from '@jest/globals';
import * as installed from 'bullmq';
import { eventually } from '../../support/wait.js';

/** A BullMQ that keeps its jobs under other keys. */
class MovedQueue extends installed.Queue {
  constructor(name: string, options: installed.QueueOptions) {
    super(name, { ...options, prefix: `${options.prefix}:v2` });
  }
}

jest.unstable_mockModule('bullmq', () => ({ ...installed, Queue: MovedQueue }));

const { useJobsRedis } = await import('../../support/durable-rig.js');
const rig = useJobsRedis();

it('stops the boot when the depth check does not see the jobs of the installed BullMQ', async () => {
  await expect(rig.boot()).rejects.toThrow('maxDepth cannot count');
});

it('refuses calls when that shows only after the boot', async () => {
  await rig.server.kill();
  const { queue } = await rig.boot({ worker: false });
  await rig.server.launch();
  await eventually(() => expect(queue.enqueue()).rejects.toThrow('maxDepth cannot count'));
});
