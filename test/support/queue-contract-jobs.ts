import { describe, expect, it } from '@jest/globals';
import { NotFoundException } from '@nestjs/common';
import { CircuitOpenError } from 'nestjs-breakwater';
import type { BootQueue } from './queue-contract.js';
import { eventually, sleep } from './wait.js';

export function describeJobs(boot: BootQueue): void {
  describe('an accepted job', () => {
    it('can be looked up as it waits, runs, and completes or fails', async () => {
      const { enqueue, gates, queue, untilJob } = await boot();
      const [a, b] = [await enqueue('a'), await enqueue('b')];
      await untilJob(a, { state: 'running' });
      expect(await queue.job(b)).toEqual({ state: 'waiting', attempts: 0 });
      await eventually(async () => expect((await queue.stats()).oldestAgeMs).toBeGreaterThan(30));

      gates.finish('a', { rows: 3 });
      await gates.untilStarted('b');
      gates.fail('b', new NotFoundException('no such order'));
      await untilJob(b, { state: 'failed' });
      expect(await queue.job(a)).toEqual({ state: 'completed', attempts: 1, result: { rows: 3 } });
      expect(await queue.job(b)).toEqual({
        state: 'failed',
        attempts: 1,
        error: { name: 'NotFoundException', message: 'no such order', status: 404 },
      });
    });

    it('has a random id, and no other id finds anything', async () => {
      const { enqueue, queue } = await boot();
      const ids = [await enqueue('a'), await enqueue('b')];
      for (const id of ids) expect(id).toMatch(/^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/);
      expect(ids[0].slice(0, 8)).not.toBe(ids[1].slice(0, 8));
      for (const id of ['1', '', 'meta', 'wait', '__proto__', `${ids[0]}:lock`, undefined]) {
        expect(await queue.job(id)).toBeUndefined();
      }
    });

    it("is what respond: 'accepted' gives, and its caller cannot cancel it", async () => {
      const { occupy, worker, gates, untilJob } = await boot({ respond: 'accepted' });
      await occupy();
      const controller = new AbortController();
      const { jobId } = await worker.work({ id: 'a' }, controller.signal);
      controller.abort();
      gates.openAll();
      await untilJob(jobId, { state: 'completed', result: 'done a' });
      expect(gates.signals.get('a').aborted).toBe(false);
    });

    it('expires after a stated maxWait and never runs', async () => {
      const { occupy, enqueue, call, gates, untilJob } = await boot({ maxWait: '1s' });
      await occupy();
      await untilJob(await enqueue('a'), { state: 'expired', error: { code: 'queue_timeout' } });
      gates.openAll();
      await call('next');
      expect(gates.started).toEqual(['first', 'next']);
    });

    it('fails when its run times out', async () => {
      const { enqueue, untilJob } = await boot({ timeout: '50ms' });
      await untilJob(await enqueue('a'), { state: 'failed', error: { code: 'timeout' } });
    });

    it('is not run again for a refusal that its method throws', async () => {
      const { enqueue, gates, untilJob } = await boot();
      const jobId = await enqueue('a');
      await gates.untilStarted('a');
      gates.fail('a', new CircuitOpenError('payments', 1000));
      await untilJob(jobId, { state: 'failed', attempts: 1, error: { code: 'circuit_open' } });
    });

    it('is forgotten past the count to keep', async () => {
      const { enqueue, gates, queue, untilJob } = await boot({ keep: { count: 2 } });
      gates.openAll();
      const ids = [];
      for (const id of ['a', 'b', 'c']) {
        ids.push(await enqueue(id));
        await untilJob(ids.at(-1), { state: 'completed' });
        await sleep(2);
      }
      const states = await Promise.all(ids.map(async (id) => (await queue.job(id))?.state));
      expect(states).toEqual([undefined, 'completed', 'completed']);
    });

    it('is forgotten past the age to keep', async () => {
      const { enqueue, gates, queue, untilJob } = await boot({ keep: '1s' });
      gates.openAll();
      const jobId = await enqueue('a');
      await untilJob(jobId, { state: 'completed' });
      await eventually(async () => expect(await queue.job(jobId)).toBeUndefined());
    });
  });
}
