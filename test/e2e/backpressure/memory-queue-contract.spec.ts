import { describe } from '@jest/globals';
import { bootQueueApp, openGatesAfterEach } from '../../support/queue-app.js';
import { describeJobControl } from '../../support/queue-contract-control.js';
import { describeJobContract, describeQueueContract } from '../../support/queue-contract.js';
import { useStores } from '../../support/stores.js';

const [, redis] = useStores();

describeQueueContract({ durable: false });
describeQueueContract({ durable: false, shared: true, resilience: redis.options });

describeJobContract({ durable: false });

describe('in process, with slots in Redis', () => {
  openGatesAfterEach();
  describeJobControl((options) =>
    bootQueueApp({ concurrency: 1, shared: true, ...options }, { resilience: redis.options() }),
  );
});
