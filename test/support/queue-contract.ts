import { describe } from '@jest/globals';
import type { BackpressureOptions, ResilienceOptions } from 'nestjs-breakwater';
import type { AdapterName } from './app.js';
import { bootQueueApp, openGatesAfterEach } from './queue-app.js';
import { describeCalls } from './queue-contract-calls.js';
import { describeJobControl } from './queue-contract-control.js';
import { describeJobs } from './queue-contract-jobs.js';
import { describeOverflow } from './queue-contract-overflow.js';
import { describeJobTiming } from './queue-contract-timing.js';
import { describeJobWaits } from './queue-contract-waits.js';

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

/** What accepted jobs promise, in memory and on BullMQ. */
export function describeJobContract({ durable, resilience }: QueueBackEnd): void {
  const boot: BootQueue = (options) =>
    bootQueueApp({ durable, concurrency: 1, ...options }, { resilience: resilience?.() });

  describe(`the job contract, ${durable ? 'on BullMQ' : 'in process'}`, () => {
    openGatesAfterEach();
    describeJobControl(boot);
    describeJobTiming(boot);
    describeJobWaits(durable, resilience);
  });
}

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
