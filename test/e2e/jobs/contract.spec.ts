import { describe } from '@jest/globals';
import { useJobsRedis } from '../../support/durable-rig.js';
import { bootQueueApp, openGatesAfterEach } from '../../support/queue-app.js';
import { describeJobControl } from '../../support/queue-contract-control.js';
import { describeQueueContract } from '../../support/queue-contract.js';

const rig = useJobsRedis();

describeQueueContract({ durable: true, resilience: () => rig.resilience });

describe('on BullMQ', () => {
  openGatesAfterEach();
  describeJobControl((options) =>
    bootQueueApp({ durable: true, concurrency: 1, ...options }, { resilience: rig.resilience }),
  );
});
