import { expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import fc from 'fast-check';
import {
  Backpressure,
  CircuitBreaker,
  CircuitRegistry,
  QueueRegistry,
  RateLimit,
  ResilienceModule,
  Retry,
} from 'nestjs-breakwater';
import { ManualClock, ResilienceTestingModule } from 'nestjs-breakwater/testing';

const shape = fc.record({
  concurrency: fc.integer({ min: 1, max: 4 }),
  attempts: fc.integer({ min: 1, max: 3 }),
  window: fc.constantFrom('2s', '5m'),
  hasOwnCircuit: fc.boolean(),
});
const job = fc.record({ workMs: fc.nat(5000), failures: fc.nat(4), isPaced: fc.boolean() });
const step = fc.oneof(
  { weight: 4, arbitrary: fc.record({ job }) },
  fc.record({ outage: fc.boolean() }),
  fc.record({ cancel: fc.nat() }),
  fc.record({ waitMs: fc.nat(70_000) }),
);

it('keeps jobs to concurrency and attempts through waits, outages, cancels and retries', async () => {
  const steps = fc.array(step, { maxLength: 30, size: 'max' });
  const property = fc.asyncProperty(shape, steps, async (options, script) => {
    const { concurrency, attempts, window, hasOwnCircuit } = options;
    const clock = new ManualClock();
    let [underWay, mostUnderWay] = [0, 0];

    @Injectable()
    class Jobs {
      @Backpressure({ name: 'jobs', respond: 'accepted', durable: false, concurrency, attempts })
      @(hasOwnCircuit ? CircuitBreaker({ name: 'own', timeout: false }) : () => undefined)
      async run(plan: any): Promise<any> {
        plan.runs++;
        mostUnderWay = Math.max(mostUnderWay, ++underWay);
        try {
          if (plan.isPaced) await this.paced();
          await this.send(plan);
        } finally {
          underWay--;
        }
      }

      @RateLimit({ limit: 3, window })
      async paced() {}

      @Retry({ attempts: 2, backoff: '2s' })
      @CircuitBreaker({ name: 'dependency' })
      async send(plan: any) {
        await new Promise<void>((resolve) => clock.setTimer(resolve, plan.workMs));
        if (plan.failures-- > 0) throw new Error('down');
      }
    }
    const app = await Test.createTestingModule({
      imports: [ResilienceModule.forRoot(), ResilienceTestingModule.forRoot({ clock })],
      providers: [Jobs],
    }).compile();
    app.useLogger(false);
    await app.init();
    const queue = app.get(QueueRegistry).get('jobs');
    const circuit = app.get(CircuitRegistry).get('dependency');

    const plans = [];
    for (const next of script as any[]) {
      if (next.job) {
        const plan = { ...next.job, runs: 0 };
        plans.push(Object.assign(plan, await queue.enqueue(plan)));
      } else if (next.outage) circuit.forceOpen();
      else if ('outage' in next) circuit.reset();
      else if ('cancel' in next && plans.length > 0) {
        await queue.cancel(plans[next.cancel % plans.length].jobId);
      }
      await clock.advance(next.waitMs ?? 0);
    }
    circuit.reset();
    for (let minutes = 0; minutes < 600; minutes += 5) {
      const { running, depth } = await queue.stats();
      if (running + depth > 0) await clock.advance('5m');
    }

    expect(mostUnderWay).toBeLessThanOrEqual(concurrency);
    for (const plan of plans) expect(plan.runs).toBeLessThanOrEqual(attempts);
    const { running, depth, completed, failed, cancelled } = await queue.stats();
    expect([running, depth, completed + failed + cancelled]).toEqual([0, 0, plans.length]);
    await app.close();
  });
  await fc.assert(property, { seed: 25, numRuns: 60 });
});
