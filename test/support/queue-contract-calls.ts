import { describe, expect, it } from '@jest/globals';
import { ConflictException, HttpException } from '@nestjs/common';
import { CallTimeoutError, OverloadedError } from 'nestjs-breakwater';
import { ADAPTERS } from './app.js';
import type { BootQueue } from './queue-contract.js';
import { eventually, sleep } from './wait.js';

export function describeCalls(boot: BootQueue): void {
  describe('an awaited call', () => {
    it('gets the result, or the error with its status', async () => {
      const { worker, gates, untilStats } = await boot();
      const result = { at: new Date(5), total: 7n, note: undefined };
      gates.finish('a', result);
      expect(await worker.work({ id: 'a' })).toEqual(result);

      const failing = worker.work({ id: 'b' }).catch((error) => error);
      await gates.untilStarted('b');
      gates.fail('b', new ConflictException('taken'));
      expect(await failing).toBeInstanceOf(HttpException);
      expect(await failing).toMatchObject({ status: 409, message: 'taken' });
      await untilStats({ completed: 1, failed: 1, running: 0, depth: 0 });
    });

    it('is one of a burst that fits, which is served whole and in order', async () => {
      const { call, gates, untilStats } = await boot({ concurrency: 3, maxDepth: 20 });
      const ids = Array.from({ length: 23 }, (_, n) => `${n}`);
      const calls = ids.map((id) => call(id));
      await untilStats({ running: 3, depth: 20 });
      await gates.untilStarted('0', '1', '2');
      expect(gates.started).toHaveLength(3);
      for (const id of ids.slice(3)) {
        gates.finish(gates.started.at(-1));
        await gates.untilStarted(id);
      }
      gates.openAll();
      expect(await Promise.all(calls)).toEqual(ids.map((id) => `done ${id}`));
      expect(gates.started.slice(3)).toEqual(ids.slice(3));
    });

    it.each(ADAPTERS)('gets 503 and Retry-After from a full queue, on %s', async (adapter) => {
      const { occupy, enqueue, request, refusals } = await boot({ maxDepth: 1 }, adapter);
      await occupy();
      await enqueue('a');
      const { status, headers, body } = await request('POST', '/work/b');
      expect(status).toBe(503);
      expect(body).toMatchObject({ statusCode: 503, error: 'queue_full' });
      expect(body.retryAfterSeconds).toBeGreaterThanOrEqual(1);
      expect(headers['retry-after']).toBe(`${body.retryAfterSeconds}`);
      expect(refusals).toEqual(['queue_full']);
    });

    it('is refused after maxWait, while the slot is still taken, and never runs', async () => {
      const { occupy, worker, call, gates, untilStats, refusals } = await boot({ maxWait: '1s' });
      await occupy();
      const error = await worker.work({ id: 'late' }).catch((thrown) => thrown);
      expect(error).toBeInstanceOf(OverloadedError);
      expect(error).toMatchObject({ code: 'queue_timeout', policy: 'work' });
      await untilStats({ depth: 0, expired: 1 });
      gates.openAll();
      await call('next');
      expect(gates.started).toEqual(['first', 'next']);
      expect(refusals).toEqual(['queue_timeout']);
    });

    it('times out, has its signal fired, and holds its slot until it has ended', async () => {
      const { worker, enqueue, gates, untilStats, refusals } = await boot({ timeout: '100ms' });
      await expect(worker.work({ id: 'slow' })).rejects.toBeInstanceOf(CallTimeoutError);
      expect(gates.signals.get('slow').aborted).toBe(true);
      gates.finish('next');
      await enqueue('next');
      await sleep(150);
      expect(gates.started).toEqual(['slow']);

      gates.fail('slow', new Error('too late to matter'));
      await untilStats({ timedOut: 1, completed: 1, failed: 0, running: 0 });
      expect(refusals).toEqual(['timeout']);
    });

    it('frees its place when cancelled, and never runs', async () => {
      const { occupy, call, enqueue, gates, untilStats } = await boot({ maxDepth: 1 });
      await occupy();
      const controller = new AbortController();
      const cancelled = call('gone', controller.signal);
      await untilStats({ depth: 1 });
      controller.abort(new Error('changed my mind'));
      expect(await cancelled).toBe('changed my mind');
      await untilStats({ depth: 0, cancelled: 1 });
      expect(await call('never', controller.signal)).toBe('changed my mind');

      await enqueue('next');
      gates.openAll();
      await eventually(() => expect(gates.started).toEqual(['first', 'next']));
    });

    it('gets shutting_down once the app has closed', async () => {
      const { call, close } = await boot();
      await close();
      expect(await call('a')).toBe('shutting_down');
    });
  });
}
