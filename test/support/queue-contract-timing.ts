import { describe, expect, it } from '@jest/globals';
import { UnrecoverableError, Worker } from 'bullmq';
import { ResilienceEvents } from 'nestjs-breakwater';
import { outcomeOf } from './queue-app.js';
import type { BootQueue } from './queue-contract.js';
import { eventually, sleep } from './wait.js';

const MINUTE = 60_000;
const delay = (task) => task.delay;
const tenantOf = (task) => task.tenant;
const idempotencyKey = (task) => task.once;

/** Delays, attempts, cancellation, progress and keys. */
export function describeJobTiming(boot: BootQueue): void {
  /** Fails a job's first attempt, and gives the pause before its next. */
  async function pauseAfterFailure(options: object, error: unknown): Promise<number> {
    const { enqueue, gates, queue, untilJob } = await boot({ attempts: 5, ...options });
    const jobId = await enqueue('a');
    await gates.untilStarted('a');
    const failedAt = Date.now();
    gates.fail('a', error);
    await untilJob(jobId, { state: 'waiting', attempts: 1, nextRunAt: expect.any(Number) });
    const pauseMs = (await queue.job(jobId)).nextRunAt - failedAt;
    await queue.cancel(jobId);
    return pauseMs;
  }

  describe('a delayed job', () => {
    it.each([300, '300ms', () => '0.3s', () => new Date(Date.now() + 300)])(
      'starts no sooner than %p',
      async (delay) => {
        const { enqueue, gates } = await boot({ delay });
        const sentAt = Date.now();
        await enqueue('a');
        await gates.untilStarted('a');
        expect(Date.now() - sentAt).toBeGreaterThanOrEqual(295);
      },
    );

    it('counts towards maxDepth exactly, and does not make the queue stuck', async () => {
      const { enqueue, queue } = await boot({ delay, maxDepth: 3 });
      const sends = Array.from({ length: 9 }, (_, n) => enqueue(`${n}`, { delay: '1h' }));
      const outcomes = await Promise.all(sends.map(outcomeOf));
      expect(outcomes.filter((outcome) => outcome === 'queue_full')).toHaveLength(6);
      await sleep(50);
      expect(await queue.stats()).toMatchObject({
        depth: 3,
        delayed: 3,
        stalledMs: 0,
        oldestAgeMs: 0,
      });
      await queue.cancel(outcomes[0] as string);
      await enqueue('next', { delay: '1h' });
    });

    it('has its maxWait from when it is due', async () => {
      const { enqueue, gates, untilJob } = await boot({ delay, maxWait: 500 });
      await enqueue('a', { delay: 800 });
      const late = await enqueue('b', { delay: 900 });
      await gates.untilStarted('a');
      await untilJob(late, { state: 'expired' });
    });

    it("takes its tenant's turn when it is due", async () => {
      const { enqueue, gates, occupy, untilStats } = await boot({ delay, fairBy: tenantOf });
      await occupy();
      for (const n of [1, 2, 3]) await enqueue(`a${n}`, { tenant: 'a', delay: 50 * n });
      await untilStats({ depth: 3, delayed: 0 });
      for (const n of [1, 2]) await enqueue(`b${n}`, { tenant: 'b' });
      gates.openAll();
      await eventually(() =>
        expect(gates.started).toEqual(['first', 'a1', 'b1', 'a2', 'b2', 'a3']),
      );
    });

    it('is refused with a delay that is no duration', async () => {
      const { enqueue } = await boot({ delay });
      for (const value of ['soon', -1, new Date(NaN)]) {
        await expect(enqueue('a', { delay: value })).rejects.toThrow(/Worker\.work.*delay must/);
      }
    });
  });

  describe("a job's attempts", () => {
    const down = new Error('down');

    it('are ten seconds apart at first, by default', async () => {
      const pauseMs = await pauseAfterFailure({}, down);
      expect([pauseMs >= 9990, pauseMs < 25_000]).toEqual([true, true]);
    });

    it('follow a backoff function', async () => {
      const backoff = (attempt, error) => (error === down ? `${attempt}h` : 0);
      expect((await pauseAfterFailure({ backoff }, down)) / MINUTE).toBeCloseTo(60, 0);
    });

    it("follow an error's Retry-After, also past backoff.max", async () => {
      const error = Object.assign(new Error('busy'), { headers: { 'retry-after': '600' } });
      const backoff = { min: 10, max: 20 };
      expect((await pauseAfterFailure({ backoff }, error)) / MINUTE).toBeCloseTo(10, 0);
    });

    it('hold no slot in between, are numbered, and end', async () => {
      const { enqueue, gates, untilJob, queue } = await boot({ attempts: 2, backoff: 300 });
      const jobId = await enqueue('a');
      gates.finish('b');
      await enqueue('b');
      for (const started of [['a'], ['a', 'b', 'a']]) {
        await eventually(() => expect(gates.started).toEqual(started));
        gates.fail('a', down);
      }
      await untilJob(jobId, { state: 'failed', attempts: 2 });
      expect(gates.jobs.get('a')).toMatchObject({ id: jobId, attempt: 2 });
      expect(await queue.stats()).toMatchObject({ completed: 1, failed: 1 });
    });

    it("end at BullMQ's UnrecoverableError, and are not spent by its RateLimitError", async () => {
      const { enqueue, gates, untilJob } = await boot({ attempts: 5 });
      const jobId = await enqueue('a');
      await gates.untilStarted('a');
      gates.fail('a', Worker.RateLimitError());
      await eventually(() => expect(gates.started).toEqual(['a', 'a']));
      gates.fail('a', new UnrecoverableError('No such customer'));
      await untilJob(jobId, { state: 'failed', attempts: 1 });
    });
  });

  describe('cancel', () => {
    it('keeps a waiting job from running, fires the signal of a running one, and keeps their keys', async () => {
      const app = await boot({ idempotencyKey, attempts: 3, backoff: 0 });
      const { enqueue, gates, queue } = app;
      const events = [];
      app
        .get(ResilienceEvents)
        .ofType('job')
        .subscribe((event) => events.push(event));
      const ids = [await enqueue('a', { once: 'a' }), await enqueue('b', { once: 'b' })];
      await gates.untilStarted('a');
      for (const id of ids.toReversed()) expect(await queue.cancel(id)).toBe(true);
      await eventually(() => expect(gates.signals.get('a').aborted).toBe(true));
      gates.openAll();
      await app.untilStats({ running: 0, depth: 0, cancelled: 2, completed: 0 });
      expect([await enqueue('a', { once: 'a' }), await enqueue('b', { once: 'b' })]).toEqual(ids);
      expect(await Promise.all(ids.map((id) => queue.job(id)))).toEqual([
        { state: 'cancelled', attempts: 1 },
        { state: 'cancelled', attempts: 0 },
      ]);
      for (const id of [...ids, 'meta']) {
        expect([await queue.cancel(id), await queue.retry(id)]).toEqual([false, false]);
      }
      expect([await queue.failed(), gates.started, events]).toEqual([[], ['a'], []]);
    });

    it('is for the owner only', async () => {
      const { enqueue, queue } = await boot({ owner: tenantOf, delay: '1h' });
      const jobId = await enqueue('a', { tenant: 'ann' });
      await expect(queue.cancel(jobId)).rejects.toThrow('say who asks');
      expect(await queue.cancel(jobId, { owner: 'bob' })).toBe(false);
      expect(await queue.cancel(jobId, { owner: 'ann' })).toBe(true);
    });
  });

  it("shows a job's progress, which must be small JSON", async () => {
    const { enqueue, gates, queue } = await boot();
    const jobId = await enqueue('a');
    await gates.untilStarted('a');
    const { progress } = gates.jobs.get('a');
    await progress({ rows: 40 });
    expect(await queue.job(jobId)).toEqual({
      state: 'running',
      attempts: 1,
      progress: { rows: 40 },
    });
    for (const value of [undefined, 'x'.repeat(100_000)]) {
      expect(() => progress(value)).toThrow('progress must be');
    }
  });

  describe('the same idempotency key', () => {
    it('runs the same job again after it failed, expired or was dropped', async () => {
      const options = {
        idempotencyKey,
        maxDepth: 1,
        overflow: 'drop-oldest',
        maxWait: 700,
      } as const;
      const { enqueue, gates, queue, untilJob } = await boot(options);
      const failed = await enqueue('a', { once: 'a' });
      await gates.untilStarted('a');
      const [dropped, expired] = [
        await enqueue('b', { once: 'b' }),
        await enqueue('c', { once: 'c' }),
      ];
      await untilJob(expired, { state: 'expired' });
      gates.fail('a', new Error('down'));
      await untilJob(failed, { state: 'failed' });
      expect((await queue.failed()).map(({ jobId }) => jobId)).toEqual([failed, expired, dropped]);
      gates.openAll();
      for (const [id, jobId] of Object.entries({ a: failed, b: dropped, c: expired })) {
        expect(await enqueue(id, { once: id })).toBe(jobId);
        await untilJob(jobId, { state: 'completed', attempts: 1 });
      }
      expect(await queue.failed()).toEqual([]);
    });

    it('runs a job that timed out again only once its work has ended', async () => {
      const { enqueue, gates, untilJob } = await boot({
        idempotencyKey,
        concurrency: 2,
        timeout: 300,
      });
      const jobId = await enqueue('a', { once: 'k' });
      await untilJob(jobId, { state: 'failed' });
      expect(await enqueue('a', { once: 'k' })).toBe(jobId);
      await sleep(100);
      expect(gates.started).toEqual(['a']);
      gates.openAll();
      await untilJob(jobId, { state: 'completed' });
      expect(gates.started).toEqual(['a', 'a']);
    });

    it('lasts for the age to keep whatever the count, and successes push out no failure', async () => {
      const { enqueue, gates, queue, untilJob } = await boot({
        idempotencyKey,
        keep: { count: 2 },
      });
      const failed = await enqueue('failed');
      await gates.untilStarted('failed');
      gates.fail('failed', new Error('down'));
      gates.openAll();
      const first = await enqueue('a', { once: 'k' });
      for (const id of ['b', 'c', 'd']) await untilJob(await enqueue(id), { state: 'completed' });
      expect(await queue.job(first)).toBeUndefined();
      expect(await enqueue('again', { once: 'k' })).toBe(first);
      expect(await queue.failed()).toMatchObject([{ jobId: failed }]);
      expect(gates.started).not.toContain('again');
    });
  });

  it('gives each key its own slots and depth, in order', async () => {
    const concurrency = ({ tenant }) => ({ a: 1, b: 2, banned: 0 })[tenant];
    const { enqueue, gates, untilStats, queue } = await boot({
      key: tenantOf,
      concurrency,
      maxDepth: 2,
    });
    const flood = (tenant: string) =>
      Promise.all([1, 2, 3, 4, 5].map((n) => outcomeOf(enqueue(tenant + n, { tenant }))));
    const sent = [await flood('a'), await flood('b'), await flood('banned')];
    const refused = sent.map((ids) => ids.filter((id) => id === 'queue_full').length);
    expect(refused).toEqual([2, 1, 5]);
    await untilStats({ running: 3, depth: 4, maxDepth: 2, keys: 2 });
    await queue.cancel(sent[0][1] as string);
    gates.finish('a1');
    await gates.untilStarted('a3');
    expect(gates.started.toSorted()).toEqual(['a1', 'a3', 'b1', 'b2']);
    gates.openAll();
    await untilStats({ running: 0, depth: 0, completed: 6 });
  });
}
