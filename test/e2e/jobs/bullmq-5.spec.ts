import { expect, it, jest } from '@jest/globals';
import * as five from 'bullmq5';

jest.unstable_mockModule('bullmq', () => five);

it('runs on BullMQ 5', async () => {
  expect((await import('bullmq')).Queue).toBe(five.Queue);
});

await import('./contract.spec.js');
await import('./depth.spec.js');
await import('./lifecycle.spec.js');
