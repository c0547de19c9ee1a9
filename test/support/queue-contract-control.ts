import { describe, expect, it } from '@jest/globals';
import { Exclude } from 'class-transformer';
import { ResilienceEvents } from 'nestjs-breakwater';
import { outcomeOf } from './queue-app.js';
import type { BootQueue } from './queue-contract.js';
import { eventually } from './wait.js';

class User {
  name = 'Ann';
  @Exclude() passwordHash = 'secret';
}

const owner = (task) => task.tenant;
const idempotencyKey = (task) => task.once;

/** Owners, idempotency keys, hidden fields and failed jobs. */
export function describeJobControl(boot: BootQueue): void {
  describe('looking after jobs', () => {
    it('finds a job only for its owner, who must be named', async () => {
      const { enqueue, queue } = await boot({ owner });
      const jobId = await enqueue('a', { tenant: 7 });
      expect(await queue.job(jobId, { owner: '7' })).toMatchObject({ state: expect.any(String) });
      expect(await queue.job(jobId, { owner: 8 })).toBeUndefined();
      await expect(queue.job(jobId)).rejects.toThrow('job(id, { owner })');
      await expect(queue.job(jobId, { owner: undefined })).rejects.toThrow('job(id, { owner })');
      await expect(enqueue('b')).rejects.toThrow('owner returned nothing');
    });

    it('takes an id object for an owner, and false for none', async () => {
      const idOf = (text: string) => ({ toString: () => text });
      const { enqueue, queue } = await boot({ owner: ({ id }) => id === 'a' && idOf('65f1') });
      const jobId = await enqueue('a');
      expect(await queue.job(jobId, { owner: idOf('65f1') })).toBeDefined();
      expect(await queue.job(jobId, { owner: idOf('65f2') })).toBeUndefined();
      await expect(enqueue('b')).rejects.toThrow('owner returned nothing');
    });

    it('does not pretend to check an owner that it was never given', async () => {
      const { enqueue, queue } = await boot();
      const lookUp = queue.job(await enqueue('a'), { owner: 'ann' });
      await expect(lookUp).rejects.toThrow('needs the owner option');
    });

    it("gives the first job's id for the same key and owner, also in a full queue", async () => {
      const { enqueue, gates, untilStats } = await boot({ owner, idempotencyKey, maxDepth: 1 });
      const ann = { tenant: 'ann', once: 'k' };
      const ids = await Promise.all([enqueue('a', ann), enqueue('b', ann)]);
      await gates.untilStarted('a');
      expect(await enqueue('c', { ...ann, tenant: 'bob' })).not.toBe(ids[0]);
      ids.push(await enqueue('d', ann));
      expect(await outcomeOf(enqueue('e', { ...ann, once: 'refused' }))).toBe('queue_full');
      gates.openAll();
      await untilStats({ completed: 2 });
      ids.push(await enqueue('f', ann));
      await enqueue('g', { ...ann, once: 'refused' });
      await untilStats({ completed: 3 });
      expect(new Set(ids).size).toBe(1);
      expect(gates.started).toEqual(['a', 'c', 'g']);
    });

    it('takes a key anew once its job is past keep', async () => {
      const { enqueue, gates, queue } = await boot({ idempotencyKey, keep: 200 });
      gates.openAll();
      const first = await enqueue('a', { once: 'k' });
      await eventually(async () => expect(await queue.job(first)).toBeUndefined());
      expect(await enqueue('b', { once: 'k' })).not.toBe(first);
    });

    it('keeps no field that class-transformer hides', async () => {
      const { enqueue, gates, queue, untilJob } = await boot();
      gates.finish('a', { users: [new User()], at: new Date(5) });
      const jobId = await enqueue('a');
      await untilJob(jobId, { state: 'completed' });
      expect((await queue.job(jobId)).result).toEqual({
        users: [{ name: 'Ann' }],
        at: new Date(5),
      });
    });

    it('reports failed jobs, lists them, and runs one again', async () => {
      const { enqueue, gates, queue, untilJob, get } = await boot();
      const events = [];
      get(ResilienceEvents)
        .ofType('job')
        .subscribe((event) => events.push(event));
      const ids = [];
      for (const id of ['a', 'b']) {
        ids.push(await enqueue(id));
        await gates.untilStarted(id);
        gates.fail(id, new Error(`no ${id}`));
        await untilJob(ids.at(-1), { state: 'failed' });
      }
      await eventually(() =>
        expect(events).toMatchObject(
          ids.map((jobId) => ({ jobId, policy: 'work', state: 'failed' })),
        ),
      );
      expect(await queue.failed({ limit: '1' })).toMatchObject([
        { jobId: ids[1], error: { message: 'no b' }, failedAt: expect.any(Number) },
      ]);
      await expect(queue.failed({ limit: 0 })).rejects.toThrow('from 1 to 1000');

      gates.openAll();
      const retries = await Promise.all([ids[0], ids[0], 'unknown'].map((id) => queue.retry(id)));
      expect(retries).toEqual([true, false, false]);
      await untilJob(ids[0], { state: 'completed', result: 'done a' });
      expect(await queue.failed()).toMatchObject([{ jobId: ids[1] }]);
    });
  });
}
