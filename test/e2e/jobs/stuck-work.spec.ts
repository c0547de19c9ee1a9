import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { TerminusModule } from '@nestjs/terminus';
import {
  Backpressure,
  CircuitBreaker,
  CircuitRegistry,
  QueueRegistry,
  ResilienceEvents,
} from 'nestjs-breakwater';
import { ResilienceHealthIndicator, ResilienceHealthModule } from 'nestjs-breakwater/health';
import { ManualClock, ResilienceTestingModule } from 'nestjs-breakwater/testing';
import { bootApp } from '../../support/app.js';
import { untilJob, useJobsRedis } from '../../support/durable-rig.js';
import { eventually, hang } from '../../support/wait.js';

const redis = useJobsRedis();

describe.each([false, true])('with durable: %s', (durable) => {
  async function boot(options: object, work: (jobs: any, input: string) => unknown) {
    @Injectable()
    class Jobs {
      @Backpressure({ name: 'jobs', durable, respond: 'accepted', concurrency: 2, ...options })
      async run(input: string): Promise<any> {
        begun.push(input);
        return work(this, input);
      }

      @CircuitBreaker({ name: 'mail' })
      async send() {}
    }
    const [begun, failures] = [[], []];
    const clock = new ManualClock();
    const app = await bootApp({
      imports: [ResilienceTestingModule.forRoot({ clock }), TerminusModule, ResilienceHealthModule],
      providers: [Jobs],
      resilience: durable ? redis.resilience : {},
    });
    app
      .get(ResilienceEvents)
      .ofType('failure')
      .subscribe(({ source, error }: any) => failures.push(`${source}: ${error.message}`));
    app.get(CircuitRegistry).get('mail').forceOpen();
    const queue = app.get(QueueRegistry).get('jobs');
    const jobs = [
      await queue.enqueue('stuck'),
      await queue.enqueue('stuck'),
      await queue.enqueue('fine'),
    ];
    await eventually(() => expect(begun).toHaveLength(2));
    const problems = async () =>
      (await app.get(ResilienceHealthIndicator).check()).resilience.problems;
    return { app, clock, queue, jobs, begun, failures, problems };
  }

  it('work that never ends is given up for dead at ten times its timeout', async () => {
    const rig = await boot({ timeout: '10s' }, (_jobs, input) => input === 'stuck' && hang());
    await rig.clock.advance('99s');
    expect([rig.begun.length, rig.failures]).toEqual([2, []]);
    await rig.clock.advance('1s');
    await untilJob(rig.queue, rig.jobs[2], { state: 'completed' });
    expect(rig.failures).toEqual(
      Array(2).fill(expect.stringMatching(/^Jobs.run: .* given up for dead/)),
    );
    expect(await rig.problems()).toContain('Jobs.run failed in the background');
  });

  it('the log and health name the cure when waits hold every slot', async () => {
    const rig = await boot({}, (jobs) => jobs.send());
    await rig.clock.advance('30s');
    const cure = expect.stringMatching(/on the job's own method/);
    expect(rig.failures).toEqual([cure]);
    expect(await rig.problems()).toContainEqual(cure);
    rig.app.get(CircuitRegistry).get('mail').reset();
    for (const job of rig.jobs) await untilJob(rig.queue, job, { state: 'completed' });
    expect(await rig.problems()).not.toContainEqual(cure);
  });
});

it('a job that blocks the event loop for 20 s completes once', async () => {
  let runs = 0;
  const block = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20_000);
  const { queue } = await redis.boot({}, () => (runs++, block()));
  const job = await queue.enqueue();
  await eventually(() => expect(runs).toBe(1));
  await untilJob(queue, job, { state: 'completed', attempts: 1 });
  expect(runs).toBe(1);
});
