import { readFileSync } from 'node:fs';
import { afterEach, expect, it } from '@jest/globals';
import { bootJobs, untilJob, useJobsRedis } from '../support/durable-rig.js';
import { restore, takeSnapshot, type Snapshot } from './snapshot.js';

const rig = useJobsRedis();
const ID = '00000000-0000-4000-8000-000000000001';
const order = { tenant: 'acme', key: 'order-7' };
const recorded = (): Snapshot =>
  JSON.parse(readFileSync(new URL('idem1.json', import.meta.url), 'utf8'));

afterEach(() => rig.server.client.flushall());

/** Its jobs give back the context that they were restored in. */
function boot(worker: boolean) {
  const jobContext = {
    capture: () => ({ user: 7 }),
    restore: (value, run) => run().then(() => value),
  };
  const options = { worker, owner: ({ tenant }) => tenant, idempotencyKey: ({ key }) => key };
  return bootJobs({ redis: rig.server.url, prefix: 'shop', jobContext }, options);
}

it("keeps a job's idempotency key, owner and context", async () => {
  await restore(rig.server.client, recorded());
  const { queue } = await boot(true);
  expect(await queue.enqueue(order)).toEqual({ jobId: ID });
  expect(await queue.job(ID, { owner: 'globex' })).toBeUndefined();
  const asOwner = { ...queue, job: (id: string) => queue.job(id, { owner: 'acme' }) };
  await untilJob(asOwner, { jobId: ID }, { state: 'completed', result: { user: 7 } });
});

it('still writes them so', async () => {
  const { jobId } = await (await boot(false)).queue.enqueue(order);
  const written = JSON.parse(
    JSON.stringify(await takeSnapshot(rig.server.client)).replaceAll(jobId, ID),
  );
  const ours = ({ keys }: Snapshot) =>
    Object.entries(keys)
      .filter(([key]) => key.includes('idem1') || key.endsWith(ID))
      .map(([key, { value }]) => [key, value.timestamp ? { ...value, timestamp: 0 } : value]);
  expect(ours(written)).toEqual(ours(recorded()));
  expect(ours(written)).toHaveLength(2);
});
