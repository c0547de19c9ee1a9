import { readFileSync } from 'node:fs';
import { afterEach, expect, it } from '@jest/globals';
import { Exclude } from 'class-transformer';
import { bootJobs, outcomeOf, untilJob, useJobsRedis } from '../support/durable-rig.js';
import { mapTimes, restore, takeSnapshot, type Snapshot } from './snapshot.js';

const rig = useJobsRedis();
const HOUR = 3_600_000;
const [SEATED, HELD, DELAYED, FAIR] = [1, 2, 3, 4].map(
  (n) => `00000000-0000-4000-8000-00000000000${n}`,
);
const recorded = (): Snapshot =>
  JSON.parse(readFileSync(new URL('later1.json', import.meta.url), 'utf8'));

class Customer {
  name = 'Ann';
  @Exclude() id = 7;
}

afterEach(() => rig.server.client.flushall());

/** A queue with keys and one with tenants. Their jobs give back their argument. */
async function boot(worker: boolean) {
  const resilience = { redis: rig.server.url, prefix: 'shop' };
  const tenantOf = ({ tenant }) => tenant;
  const keyed = { key: tenantOf, concurrency: () => 1, maxDepth: 2, delay: ({ delay }) => delay };
  return [
    (await bootJobs(resilience, { name: 'keyed', worker, ...keyed })).queue,
    (await bootJobs(resilience, { name: 'fair', worker, fairBy: tenantOf })).queue,
  ];
}

it("keeps a key's slot, its held and delayed jobs, and hidden fields", async () => {
  await restore(rig.server.client, recorded());
  const [idle] = await boot(false);
  expect(await outcomeOf(idle.enqueue({ tenant: 'acme' }))).toBe('queue_full');
  const [keyed, fair] = await boot(true);
  for (const jobId of [SEATED, HELD]) await untilJob(keyed, { jobId }, { state: 'completed' });
  expect(((await keyed.job(DELAYED)).nextRunAt - Date.now()) / HOUR).toBeCloseTo(2, 1);
  await untilJob(fair, { jobId: FAIR }, { state: 'completed' });
  expect((await fair.job(FAIR)).result).toEqual({ tenant: 'acme', id: 1, by: { name: 'Ann' } });
});

it('still writes them so', async () => {
  const [keyed, fair] = await boot(false);
  const jobs = [
    await keyed.enqueue({ tenant: 'acme' }),
    await keyed.enqueue({ tenant: 'acme' }),
    await keyed.enqueue({ tenant: 'acme', delay: '2h' }),
    await fair.enqueue({ tenant: 'acme', id: 1, by: new Customer() }),
  ];
  let text = JSON.stringify(await takeSnapshot(rig.server.client));
  [SEATED, HELD, DELAYED, FAIR].forEach((id, n) => (text = text.replaceAll(jobs[n].jobId, id)));
  /** Times to the hour, without BullMQ's own settings and scores. */
  const ours = (snapshot: Snapshot): [string, unknown][] =>
    Object.entries(
      mapTimes(snapshot, (time) => Math.round((time - snapshot.recordedAt) / HOUR)).keys,
    )
      .filter(([key]) => /bw1:|-8000-/.test(key))
      .map(([key, { value }]) => [
        key,
        value.opts ? { ...value, opts: JSON.parse(value.opts) } : value,
      ]);
  expect(new Map(ours(JSON.parse(text)))).toEqual(new Map(ours(recorded())));
});
