import { describe } from '@jest/globals';
import { bootQueueApp, openGatesAfterEach } from '../../support/queue-app.js';
import { describeJobControl } from '../../support/queue-contract-control.js';
import { describeQueueContract } from '../../support/queue-contract.js';
import { useStores } from '../../support/stores.js';

const [memory, redis] = useStores();

describeQueueContract({ durable: false });
describeQueueContract({ durable: false, shared: true, resilience: redis.options });

describe.each([memory, redis])('in process, with slots in $name', (store) => {
  openGatesAfterEach();
  describeJobControl((options) =>
    bootQueueApp({ concurrency: 1, shared: true, ...options }, { resilience: store.options() }),
  );
});
