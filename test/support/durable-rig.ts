import { afterAll, afterEach, beforeAll, expect } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Queue } from 'bullmq';
import {
  Backpressure,
  CallSignal,
  QueueRegistry,
  ResilienceEvents,
  type BackpressureOptions,
  type QueueHandle,
  type ResilienceOptions,
} from 'nestjs-breakwater';
import { bootApp, type AppSetup } from './app.js';
import { RedisServer } from './redis-server.js';
import { eventually } from './wait.js';

type Work = (input: any, signal: AbortSignal) => unknown;

/** Boots an instance whose durable queue `jobs` runs `work`. */
export async function bootJobs(
  resilience: ResilienceOptions,
  options: BackpressureOptions = {},
  work: Work = (input) => input,
  setup: AppSetup = {},
) {
  const name = options.name ?? 'jobs';

  @Injectable()
  class Jobs {
    @Backpressure({ name, durable: true, ...options })
    async run(input?: unknown, @CallSignal() signal?: AbortSignal): Promise<any> {
      return work(input, signal);
    }
  }

  const app = await bootApp({
    ...setup,
    resilience,
    providers: [Jobs, ...(setup.providers ?? [])],
  });
  const events: any[] = [];
  app.get(ResilienceEvents).subscribe((event) => events.push(event));
  const jobs = app.get(Jobs);
  return {
    ...app,
    eventsOf: (type: string) => events.filter((event) => event.type === type),
    queue: app.get(QueueRegistry).get(name),
    call: (input?: unknown, signal?: AbortSignal) => jobs.run(input, signal),
  };
}

/** One Redis for a test file, and a new prefix for each test. */
export function useJobsRedis(args: string[] = []) {
  const opened: Queue[] = [];
  let tests = 0;
  const rig = {
    server: undefined as RedisServer,
    get resilience() {
      return { redis: rig.server.url, prefix: `test${tests}` };
    },
    boot: (options?: BackpressureOptions, work?: Work, setup?: AppSetup) =>
      bootJobs(rig.resilience, options, work, setup),
    /** The queue as BullMQ's own tools see it. */
    bullmq(name = 'jobs'): Queue {
      const connection = { host: '127.0.0.1', port: rig.server.port };
      opened.push(new Queue(name, { connection, prefix: rig.resilience.prefix }));
      return opened.at(-1);
    },
    keys: () => rig.server.client.keys(`${rig.resilience.prefix}:*`),
  };
  beforeAll(async () => {
    rig.server = await RedisServer.start(args);
  });
  afterEach(async () => {
    tests++;
    await Promise.all(opened.splice(0).map((queue) => queue.close()));
  });
  afterAll(() => rig.server.stop());
  return rig;
}

/** Waits until a job's view has these fields. */
export function untilJob(queue: QueueHandle, { jobId }: { jobId: string }, view: object) {
  return eventually(async () => expect(await queue.job(jobId)).toMatchObject({ ...view }), 20_000);
}

/** The code that a call was refused with, or `'ok'`. */
export function outcomeOf(call: Promise<unknown>): Promise<string> {
  return call.then(
    () => 'ok',
    (error) => error.code ?? error.message,
  );
}

export function tally(outcomes: string[]): Record<string, number> {
  const counts = {};
  for (const outcome of outcomes) counts[outcome] = (counts[outcome] ?? 0) + 1;
  return counts;
}
