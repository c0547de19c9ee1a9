import { AsyncLocalStorage } from 'node:async_hooks';
import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Backpressure, CircuitBreaker, CircuitRegistry, QueueRegistry } from 'nestjs-breakwater';
import { Observable, Subject, lastValueFrom, of, toArray } from 'rxjs';
import { bootApp } from '../../support/app.js';
import { bootQueueApp, newGates, openGatesAfterEach, outcomeOf } from '../../support/queue-app.js';
import { eventually, sleep } from '../../support/wait.js';

async function boot<T>(Service: new (...args: any[]) => T, resilience = {}) {
  const app = await bootApp({ providers: [Service], resilience });
  return { ...app, service: app.get(Service), queue: app.get(QueueRegistry).get('work') };
}

describe('@Backpressure on a service', () => {
  openGatesAfterEach();

  it("runs each waiter and job in its own caller's async context", async () => {
    const user = new AsyncLocalStorage<string>();
    @Injectable()
    class Service {
      @Backpressure({ name: 'work', concurrency: 1 })
      async whoAmI() {
        await sleep(1);
        return user.getStore();
      }
    }
    const { service, queue } = await boot(Service);
    const calls = ['a', 'b', 'c'].map((name) => user.run(name, () => service.whoAmI()));
    const { jobId } = await user.run('d', () => queue.enqueue());
    expect(await Promise.all([...calls, service.whoAmI()])).toEqual(['a', 'b', 'c', undefined]);
    expect((await queue.job(jobId)).result).toBe('d');
  });

  it("holds a slot past a breaker's timeout until the work has ended", async () => {
    const gates = newGates();
    @Injectable()
    class Service {
      @Backpressure({ name: 'work', concurrency: 1, maxDepth: 0 })
      @CircuitBreaker({ timeout: '20ms' })
      async work(id: string) {
        return gates.pass(id);
      }
    }
    const { service } = await boot(Service);
    expect(await outcomeOf(service.work('slow'))).toBe('timeout');
    expect(await outcomeOf(service.work('next'))).toBe('queue_full');
    gates.openAll();
    await eventually(async () => expect(await service.work('next')).toBe('done next'));
  });

  it('keeps a backlog of jobs, and its bound, while a circuit is open', async () => {
    @Injectable()
    class Service {
      @Backpressure({ name: 'work', concurrency: 2, maxDepth: 5 })
      @CircuitBreaker({ name: 'payments', resetTimeout: '1s' })
      async work(n: number) {
        return n;
      }
    }
    const { queue, get } = await boot(Service);
    const circuit = get(CircuitRegistry).get('payments');
    await circuit.forceOpen();
    const outcomes: any[] = [];
    for (let n = 0; n < 12; n++) {
      outcomes.push(await outcomeOf(queue.enqueue(n)));
      await eventually(async () => expect((await queue.stats()).running).toBe(0));
    }
    expect(outcomes.slice(5)).toEqual(Array(7).fill('queue_full'));

    await circuit.reset();
    await eventually(async () => {
      const jobs = await Promise.all(outcomes.slice(0, 5).map(({ jobId }) => queue.job(jobId)));
      expect(jobs).toEqual(
        [0, 1, 2, 3, 4].map((result) => ({ state: 'completed', attempts: 1, result })),
      );
    });
  });

  it('holds a slot for as long as an Observable is subscribed', async () => {
    const source = new Subject<number>();
    @Injectable()
    class Service {
      @Backpressure({ name: 'work', concurrency: 1 })
      watch(live: boolean): Observable<number> {
        return live ? source : of(1, 2);
      }
    }
    const { service, queue } = await boot(Service);
    const subscription = service.watch(true).subscribe();
    const waiting = lastValueFrom(service.watch(false).pipe(toArray()));
    const { jobId } = await queue.enqueue(false);
    expect(await queue.stats()).toMatchObject({ running: 1, depth: 2 });
    subscription.unsubscribe();
    expect(await waiting).toEqual([1, 2]);
    const done = { state: 'completed', attempts: 1, result: 2 };
    await eventually(async () => expect(await queue.job(jobId)).toEqual(done));
  });

  it('counts a call once when it turns out to return an Observable', async () => {
    @Injectable()
    class Service {
      @Backpressure({ name: 'work', concurrency: 1, maxDepth: 0 })
      watch() {
        return of(1);
      }
    }
    const { service, queue } = await boot(Service);
    expect(await lastValueFrom(service.watch())).toBe(1);
    await eventually(async () =>
      expect(await queue.stats()).toMatchObject({ completed: 1, failed: 0, running: 0 }),
    );
  });

  it('shares a queue by name, with a priority for each place', async () => {
    const gates = newGates();
    @Injectable()
    class Service {
      @Backpressure('work')
      async report(id: string) {
        return gates.pass(id);
      }

      @Backpressure({ name: 'work', priority: 'high' })
      async checkout(id: string) {
        return gates.pass(id);
      }
    }
    const { service, queue } = await boot(Service, { queues: { work: { concurrency: '1' } } });
    const calls = [service.report('a'), service.report('b'), service.checkout('c')];
    gates.openAll();
    await Promise.all(calls);
    expect(gates.started).toEqual(['a', 'c', 'b']);
    await expect(queue.enqueue('d')).rejects.toThrow(
      "Queue 'work': cannot enqueue: several methods share it (Service.report, Service.checkout)",
    );
  });

  it('finishes admitted work at close, and the work that it enqueues', async () => {
    const done = [];
    @Injectable()
    class Service {
      constructor(private readonly queues: QueueRegistry) {}

      @Backpressure({ name: 'mail' })
      async mail(id: string) {
        await sleep(20);
        done.push(id);
      }

      @Backpressure({ name: 'work', concurrency: 1 })
      async work(id: string) {
        await sleep(20);
        await this.queues.get('mail').enqueue(id);
      }
    }
    const { queue, close } = await boot(Service);
    await Promise.all([queue.enqueue('a'), queue.enqueue('b')]);
    await close();
    expect(done).toEqual(['a', 'b']);
  });

  it('answers those still waiting after shutdownTimeout with shutting_down', async () => {
    const resilience = { shutdownTimeout: '30ms' };
    const app = await bootQueueApp({ concurrency: 1 }, { resilience });
    await app.occupy();
    const [waiting, jobId] = [app.call('a'), await app.enqueue('b')];
    await app.close();
    expect(await waiting).toBe('shutting_down');
    await app.untilJob(jobId, { state: 'dropped', error: { code: 'shutting_down' } });
  });
});
