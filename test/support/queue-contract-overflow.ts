import { describe, expect, it } from '@jest/globals';
import { outcomeOf } from './queue-app.js';
import type { BootQueue } from './queue-contract.js';
import { eventually } from './wait.js';

const priority = (task) => task.priority;
const fairBy = (task) => task.tenant;

export function describeOverflow(boot: BootQueue): void {
  async function bootBusy(options) {
    const app = await boot(options);
    await app.occupy();
    const expectOrder = (...ids: string[]) => {
      app.gates.openAll();
      return eventually(() => expect(app.gates.started).toEqual(['first', ...ids]));
    };
    return { ...app, expectOrder };
  }

  describe('a full queue', () => {
    it('admits exactly maxDepth of a flood', async () => {
      const { enqueue, untilStats, refusals } = await bootBusy({ maxDepth: 5, priority });
      const flood = Array.from({ length: 40 }, (_, n) => enqueue(`${n}`, { priority: 'high' }));
      const outcomes = await Promise.all(flood.map(outcomeOf));
      expect(outcomes.filter((outcome) => outcome === 'queue_full')).toHaveLength(35);
      await untilStats({ depth: 5, running: 1, refused: 35, maxDepth: 5, concurrency: 1 });
      expect(refusals).toHaveLength(35);
    });

    it('is a plain bulkhead with maxDepth 0', async () => {
      const { call, gates, untilStats } = await bootBusy({ maxDepth: 0 });
      expect(await call('a')).toBe('queue_full');
      gates.openAll();
      await untilStats({ running: 0 });
      expect(await call('b')).toBe('done b');
    });

    it('drops the oldest waiter with drop-oldest, and says so', async () => {
      const app = await bootBusy({ maxDepth: 2, overflow: 'drop-oldest' });
      const awaited = app.call('a');
      await app.untilStats({ depth: 1 });
      const job = await app.enqueue('b');
      await app.enqueue('c');
      await app.enqueue('d');
      expect(await awaited).toBe('dropped');
      await app.untilJob(job, { state: 'dropped', error: { code: 'dropped' } });
      await app.untilStats({ depth: 2, dropped: 2 });
      await app.expectOrder('c', 'd');
      expect(app.refusals).toEqual(['dropped', 'dropped']);
    });

    it('parks maxDeferred more with defer, which join as room appears', async () => {
      const app = await bootBusy({ maxDepth: 1, overflow: 'defer', maxDeferred: 2 });
      for (const id of ['a', 'b', 'c']) await app.enqueue(id);
      expect(await app.call('d')).toBe('queue_full');
      await app.untilStats({ depth: 1, deferred: 2 });
      app.gates.finish('first');
      await app.untilStats({ depth: 1, deferred: 1, running: 1 });
      await app.expectOrder('a', 'b', 'c');
    });

    it('serves by priority, and the newest caller of the lowest gives way, but no job', async () => {
      const { enqueue, worker, untilStats, expectOrder } = await bootBusy({
        maxDepth: 4,
        priority,
      });
      await enqueue('low', { priority: 'low' });
      const shed = outcomeOf(worker.work({ id: 'newer low', priority: 'low' }));
      await untilStats({ depth: 2 });
      await enqueue('normal');
      await enqueue('high', { priority: 'high' });
      expect(await outcomeOf(enqueue('third low', { priority: 'low' }))).toBe('queue_full');
      await enqueue('critical', { priority: 'critical' });
      expect(await shed).toBe('dropped');
      expect(await outcomeOf(enqueue('second', { priority: 'critical' }))).toBe('queue_full');
      await expectOrder('critical', 'high', 'normal', 'low');
    });

    it('never drops a higher priority for a lower one', async () => {
      const app = await bootBusy({ maxDepth: 1, overflow: 'drop-oldest', priority });
      await app.enqueue('high', { priority: 'high' });
      expect(await outcomeOf(app.enqueue('low', { priority: 'low' }))).toBe('queue_full');
      await app.expectOrder('high');
    });

    it("serves tenants in turn, and the largest one's newest caller gives way", async () => {
      const { enqueue, worker, untilStats, expectOrder } = await bootBusy({ maxDepth: 5, fairBy });
      const calls = [1, 2, 3, 4, 5, 6].map((n) =>
        outcomeOf(worker.work({ id: `a${n}`, tenant: 'a' })),
      );
      expect(await calls[5]).toBe('queue_full');
      await untilStats({ depth: 5 });
      await enqueue('b1', { tenant: 'b' });
      const [b2, b3] = [2, 3].map((n) => outcomeOf(worker.work({ id: `b${n}`, tenant: 'b' })));
      expect(await Promise.all([b3, ...calls.slice(3, 5)])).toEqual([
        'queue_full',
        'dropped',
        'dropped',
      ]);
      await expectOrder('a1', 'b1', 'a2', 'b2', 'a3');
      expect(await b2).toBe('done b2');
    });

    it.each([
      ['are ready', {}],
      ['wait for their time', { delay: '1h' }],
      ['wait for their time, with drop-oldest', { delay: '1h', overflow: 'drop-oldest' }],
    ] as const)(
      "keeps room for small tenants, and drops nothing, when one's jobs %s",
      async (_, options) => {
        const app = await boot({ maxDepth: 100, fairBy, ...options });
        if (!('delay' in options)) await app.occupy();
        const flood = async (tenant: string) => {
          const sends = Array.from({ length: 120 }, (_, n) => app.enqueue(tenant + n, { tenant }));
          return (await Promise.all(sends.map(outcomeOf))).filter((id) => id !== 'queue_full')
            .length;
        };
        expect([await flood('a'), await flood('b'), await flood('c')]).toEqual([80, 2, 2]);
        expect(await app.queue.stats()).toMatchObject({ depth: 84, dropped: 0 });
      },
    );
  });
}
