import { describe, expect, it } from '@jest/globals';
import { Injectable, Module } from '@nestjs/common';
import { LazyModuleLoader, NestFactory } from '@nestjs/core';
import { Transport } from '@nestjs/microservices';
import { Backpressure, ResilienceModule } from 'nestjs-breakwater';
import { bootApp } from '../../support/app.js';
import { bootJobs, untilJob, useJobsRedis } from '../../support/durable-rig.js';
import { deferred, eventually, sleep } from '../../support/wait.js';

describe("a worker's life", () => {
  const rig = useJobsRedis();
  const BACKLOG = 200;
  const options = { logger: false, abortOnError: false } as const;
  const hurried = () => ({ ...rig.resilience, shutdownTimeout: 100 });

  async function leaveBacklog() {
    const { queue, close } = await rig.boot({ worker: false });
    await Promise.all(Array.from({ length: BACKLOG }, () => queue.enqueue()));
    await close();
  }

  /** Jobs that need a pool, which is slow to open and to close. */
  function exportsModule(imports = []) {
    const pool = { isOpen: false, runs: 0, misuses: 0 };

    @Injectable()
    class Exports {
      async onApplicationBootstrap() {
        await sleep(300);
        pool.isOpen = true;
      }

      async onModuleDestroy() {
        pool.isOpen = false;
        await sleep(300);
      }

      @Backpressure({ name: 'jobs', durable: true })
      async run() {
        await sleep(20);
        pool.runs++;
        if (!pool.isOpen) throw new Error(`The pool is closed (${++pool.misuses})`);
      }
    }

    @Module({ imports, providers: [Exports] })
    class ExportsModule {}
    return { pool, ExportsModule };
  }

  const HOSTS = {
    'an HTTP app': async (module) => (await NestFactory.create(module, options)).init(),
    'an application context': (module) => NestFactory.createApplicationContext(module, options),
    async 'a hybrid app'(module) {
      const app = await NestFactory.create(module, options);
      app.connectMicroservice({
        transport: Transport.TCP,
        options: { host: '127.0.0.1', port: 0 },
      });
      await app.startAllMicroservices();
      return app.init();
    },
  };

  it.each(Object.keys(HOSTS))('runs jobs only between the hooks of %s', async (host) => {
    await leaveBacklog();
    const { pool, ExportsModule } = exportsModule([ResilienceModule.forRoot(rig.resilience)]);
    const app = await HOSTS[host](ExportsModule);
    await eventually(() => expect(pool.runs).toBeGreaterThan(0)).finally(() => app.close());
    expect(pool.misuses).toBe(0);
    expect(await rig.bullmq().getJobCounts('completed', 'failed', 'active')).toEqual({
      completed: pool.runs,
      failed: 0,
      active: 0,
    });
    expect(await rig.bullmq().count()).toBe(BACKLOG - pool.runs);
  });

  it('runs the jobs of a module that is loaded lazily', async () => {
    await leaveBacklog();
    const { pool, ExportsModule } = exportsModule();
    pool.isOpen = true;
    const { get } = await bootApp({ resilience: rig.resilience });
    await get(LazyModuleLoader).load(() => ExportsModule);
    await eventually(() => expect(pool).toMatchObject({ runs: BACKLOG, misuses: 0 }));
  });

  it('takes no job once closing begins, and gives back one that then fails', async () => {
    const gate = deferred();
    const ran = [];
    const first = await rig.boot({ concurrency: 1 }, (input) => ran.push(input) && gate.promise);
    const jobs = [await first.queue.enqueue('a'), await first.queue.enqueue('b')];
    await eventually(() => expect(ran).toEqual(['a']));
    const closing = first.close();
    await sleep(100);
    gate.reject(new Error('The pool is closed'));
    await closing;
    expect([ran, first.eventsOf('job')]).toEqual([['a'], []]);
    expect((await rig.bullmq().getJob(jobs[0].jobId)).attemptsMade).toBe(0);

    const { queue } = await rig.boot({ concurrency: 1 }, (input) => ran.push(input));
    await untilJob(queue, jobs[1], { state: 'completed' });
    expect(ran).toEqual(['a', 'a', 'b']);
  });

  it('hands a long job back at each deploy, and counts no lost worker', async () => {
    const { queue } = await rig.boot({ worker: false });
    const job = await queue.enqueue();
    for (let deploy = 0; deploy < 4; deploy++) {
      const started = deferred<AbortSignal>();
      const { close } = await bootJobs(hurried(), {}, (_, signal) => {
        started.resolve(signal);
        return deferred().promise;
      });
      const signal = await started.promise;
      await close();
      expect(signal.aborted).toBe(true);
      expect(await queue.job(job.jobId)).toEqual({ state: 'waiting', attempts: 0 });
    }
    await rig.boot();
    await untilJob(queue, job, { state: 'completed' });
    expect((await rig.bullmq().getJob(job.jobId)).stalledCounter).toBe(0);
  });

  it('tells a closing caller that its job did not run only when that is true', async () => {
    const gate = deferred();
    const ran = [];
    const worker = await rig.boot({ concurrency: 1 }, (input) => ran.push(input) && gate.promise);
    const { call, close } = await bootJobs(hurried(), { concurrency: 1, worker: false });
    const errors = Promise.all(['a', 'b'].map((input) => call(input).catch((error) => error)));
    await eventually(() => expect(ran).toEqual(['a']));
    await close();
    const [running, waiting] = await errors;
    expect([waiting.code, waiting.jobId]).toEqual(['shutting_down', undefined]);
    expect(running.getResponse()).toMatchObject({ error: 'shutting_down', jobId: running.jobId });

    gate.reject(new Error('with nobody to tell'));
    await untilJob(worker.queue, running, { state: 'failed' });
    await eventually(() =>
      expect(worker.eventsOf('job')).toMatchObject([{ jobId: running.jobId }]),
    );
    expect(ran).toEqual(['a']);
  });

  it('keeps a job that outlasts stallTimeout, and finds one whose worker was lost', async () => {
    const { queue } = await rig.boot({ worker: false });
    const lost = await queue.enqueue('lost');
    const { Worker } = await import('bullmq');
    const dying = new Worker('jobs', null, { ...rig.bullmq().opts, lockDuration: 100 });
    await dying.getNextJob('token');
    await dying.close();

    const ran = [];
    await rig.boot({ stallTimeout: 1500 }, (input) => ran.push(input) && sleep(3000));
    await untilJob(queue, lost, { state: 'completed' });
    expect(ran).toEqual(['lost']);
  });
});
