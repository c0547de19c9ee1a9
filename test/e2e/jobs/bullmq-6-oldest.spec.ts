import { expect, it, jest } from '@jest/globals';
import * as oldest from 'bullmq-oldest';
import manifest from '../../../package.json' with { type: 'json' };

jest.unstable_mockModule('bullmq', () => oldest);

it('runs on the oldest BullMQ of the peer range', async () => {
  const { Queue } = await import('bullmq');
  expect(Queue).toBe(oldest.Queue);
  expect(manifest.peerDependencies.bullmq).toContain(
    `^${manifest.devDependencies['bullmq-oldest'].split('@')[1]}`,
  );
});

await import('./contract.spec.js');
await import('./lifecycle.spec.js');
