import { expect, it, jest } from '@jest/globals';
import * as installed from 'bullmq';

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

it('does so with Redis down too', async () => {
  await rig.server.kill();
  await expect(rig.boot()).rejects.toThrow('maxDepth cannot count');
});
