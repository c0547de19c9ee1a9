import { afterEach, describe, expect, it, jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Test, type TestingModule } from '@nestjs/testing';
import {
  Backpressure,
  CircuitBreaker,
  RateLimit,
  ResilienceModule,
  Retry,
} from 'nestjs-breakwater';

@Injectable()
class Service {
  @Retry({ backoff: { min: '1h', max: '1h' } }) async retried(work: () => unknown) {
    return work();
  }
  @CircuitBreaker({ timeout: '1h', resetTimeout: '1d', consecutiveFailures: 1 })
  async guarded(work: () => unknown) {
    return work();
  }
  @RateLimit({ limit: 1, window: '1h' }) async limited() {
    return 'fine';
  }
  @Backpressure({ concurrency: 1, maxWait: '1h' }) async queued(ms: number) {
    await new Promise((resolve) => setTimeout(resolve, ms));
    return 'fine';
  }
}

const HOUR = 3_600_000;
const outcomeOf = (call: Promise<unknown>) => call.catch((error) => error.code);

let module: TestingModule;

afterEach(async () => {
  await module.close();
  jest.useRealTimers();
});

describe.each(['before the boot', 'after some calls'])(
  "Jest's fake timers, installed %s,",
  (when) => {
    async function boot() {
      if (when === 'before the boot') jest.useFakeTimers();
      const imports = [ResilienceModule.forRoot()];
      module = await Test.createTestingModule({ imports, providers: [Service] }).compile();
      module.useLogger(false);
      const service = (await module.init()).get(Service);
      await service.guarded(() => 'fine');
      await service.limited();
      if (when === 'after some calls') jest.useFakeTimers();
      return service;
    }

    it('move a pause between attempts', async () => {
      const work = jest
        .fn<() => Promise<string>>()
        .mockRejectedValueOnce(new Error())
        .mockResolvedValue('fine');
      const call = (await boot()).retried(work);
      await jest.advanceTimersByTimeAsync(HOUR - 1);
      expect(work).toHaveBeenCalledTimes(1);
      await jest.advanceTimersByTimeAsync(1);
      expect(await call).toBe('fine');
    });

    it('move a timeout and a reset time', async () => {
      const service = await boot();
      const call = outcomeOf(service.guarded(() => new Promise(() => undefined)));
      await jest.advanceTimersByTimeAsync(HOUR);
      expect(await call).toBe('timeout');
      expect(await outcomeOf(service.guarded(() => 'fine'))).toBe('circuit_open');
      jest.advanceTimersByTime(24 * HOUR);
      expect(await service.guarded(() => 'fine')).toBe('fine');
    });

    it('move a window', async () => {
      const service = await boot();
      expect(await outcomeOf(service.limited())).toBe('rate_limited');
      jest.advanceTimersByTime(1.1 * HOUR);
      expect(await service.limited()).toBe('fine');
    });

    it('move a wait in a queue', async () => {
      const service = await boot();
      const calls = [2 * HOUR, 0].map((ms) => outcomeOf(service.queued(ms)));
      await jest.advanceTimersByTimeAsync(2 * HOUR);
      expect(await Promise.all(calls)).toEqual(['fine', 'queue_timeout']);
    });
  },
);
