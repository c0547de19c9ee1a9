import { describeQueueContract } from '../../support/queue-contract.js';

describeQueueContract({ durable: false });
