import { useJobsRedis } from '../../support/durable-rig.js';
import { describeJobContract, describeQueueContract } from '../../support/queue-contract.js';

const rig = useJobsRedis();

describeQueueContract({ durable: true, resilience: () => rig.resilience });
describeJobContract({ durable: true, resilience: () => rig.resilience });
