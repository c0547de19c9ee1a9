import { useJobsRedis } from '../../support/durable-rig.js';
import { describeQueueContract } from '../../support/queue-contract.js';

const rig = useJobsRedis();

describeQueueContract({ durable: true, resilience: () => rig.resilience });
