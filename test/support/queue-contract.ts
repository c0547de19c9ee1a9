import { describe } from '@jest/globals';
import type { BackpressureOptions, ResilienceOptions } from 'nestjs-breakwater';
import type { AdapterName } from './app.js';
import { bootQueueApp, openGatesAfterEach } from './queue-app.js';
import { describeCalls } from './queue-contract-calls.js';
import { describeJobs } from './queue-contract-jobs.js';
import { describeOverflow } from './queue-contract-overflow.js';

export interface QueueBackEnd {
  durable: boolean;
  shared?: boolean;
  /** The module's options for one test. Give each test its own `prefix`. */
  resilience?: () => ResilienceOptions;
}

/** Boots an app whose queue has one slot unless told otherwise. */
export type BootQueue = (
  options?: BackpressureOptions,
  adapter?: AdapterName,
) => ReturnType<typeof bootQueueApp>;

/** What a queue promises on every back end. */
export function describeQueueContract({ durable, shared, resilience }: QueueBackEnd): void {
  const boot: BootQueue = (options, adapter) =>
    bootQueueApp(
      { durable, shared, concurrency: 1, ...options },
      { adapter, resilience: resilience?.() },
    );

  describe(`the queue contract, ${durable ? 'on BullMQ' : 'in process'}${shared ? ', with shared slots' : ''}`, () => {
    openGatesAfterEach();
    describeCalls(boot);
    describeOverflow(boot);
    describeJobs(boot);
  });
}
