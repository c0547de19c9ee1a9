import { once } from 'node:events';
import { get } from 'node:http';
import { text } from 'node:stream/consumers';
import { describe, expect, it } from '@jest/globals';
import { Controller, Post, Sse } from '@nestjs/common';
import { EventEmitter2, EventEmitterModule, OnEvent } from '@nestjs/event-emitter';
import {
  Backpressure,
  CircuitBreaker,
  CircuitRegistry,
  QueueRegistry,
  RateLimit,
  ResilienceControl,
  Retry,
} from 'nestjs-breakwater';
import { concat, NEVER, of } from 'rxjs';
import { ADAPTERS, bootApp, type AdapterName } from '../../support/app.js';
import { outcomeOf } from '../../support/breaker-rig.js';
import { deferred, eventually, sleep } from '../../support/wait.js';

/** Closing would outlast the test if it waited for the timeout. */
async function boot(adapter?: AdapterName) {
  const gate = deferred();
  const log = [];
  const work = async () => {
    log.push('began');
    await gate.promise;
    log.push('finished');
  };
  const feed = concat(of({ data: 'first' }), NEVER);
  const job = { respond: 'accepted', durable: false } as const;

  @Controller()
  class Shop {
    @OnEvent('paid') @CircuitBreaker({ name: 'mail' }) async onPaid() {
      await work();
    }
    @Retry() async timer() {
      await work();
    }
    @Post() async write() {
      await work();
    }
    @Sse('plain') plain() {
      return feed;
    }
    @Sse('queued') @Backpressure() queued() {
      return feed;
    }
    @Backpressure({ name: 'stored', ...job }) @CircuitBreaker('mail') async stored() {}
    @Backpressure({ name: 'begun', ...job }) async begun() {
      await this.send();
    }
    @CircuitBreaker('mail') async send() {}
    @RateLimit({ limit: 1, window: '1d', wait: '2d' }) async paced() {}
    @Backpressure({ name: 'paused', maxWait: false }) async paused() {}
    onModuleDestroy() {
      log.push('closed');
    }
  }
  const app = await bootApp({
    adapter,
    imports: [EventEmitterModule.forRoot()],
    controllers: [Shop],
    resilience: {
      deadline: 100,
      shutdownTimeout: '1h',
      circuits: { mail: { resetTimeout: '1s' } },
    },
  });
  return { app, gate, log, shop: app.get(Shop) };
}

describe('closing waits for', () => {
  it.each<[string, (rig: Awaited<ReturnType<typeof boot>>) => unknown]>([
    ['an event', ({ app }) => app.get(EventEmitter2).emit('paid')],
    ['a timer', ({ shop }) => void shop.timer()],
    [
      'a write that has had its 504',
      async ({ app }) => expect((await app.request('POST', '/')).status).toBe(504),
    ],
  ])('%s', async (_name, start) => {
    const rig = await boot();
    await start(rig);
    await eventually(() => expect(rig.log).toEqual(['began']));
    void sleep(200).then(() => rig.gate.resolve());
    await rig.app.close();
    expect(rig.log).toEqual(['began', 'finished', 'closed']);
  });
});

describe('closing does not wait for', () => {
  it.each(
    ADAPTERS.flatMap(
      (adapter) =>
        [
          [adapter, '/plain'],
          [adapter, '/queued'],
        ] as const,
    ),
  )('an event stream, on %s at %s', async (adapter, path) => {
    const { app } = await boot(adapter);
    const [response] = await once(get(app.url + path), 'response');
    const body = text(response);
    await app.close();
    expect(await body).toContain('data: first');
  });

  it('jobs that wait for a circuit', async () => {
    const { app, shop } = await boot();
    const circuit = app.get(CircuitRegistry).get('mail');
    circuit.forceOpen();
    await Promise.all([shop.stored(), shop.begun()]);
    await eventually(() => expect(circuit.stats().shortCircuited).toBeGreaterThanOrEqual(2));
    const queues = app.get(QueueRegistry);
    await app.close();
    expect([
      (await queues.get('stored').stats()).dropped,
      (await queues.get('begun').stats()).failed,
    ]).toEqual([1, 1]);
  });

  it('a permit that would come too late, or a paused queue', async () => {
    const { app, shop } = await boot();
    await app.get(ResilienceControl).pause('paused');
    const calls = [shop.paced(), shop.paced(), shop.paused()].map(outcomeOf);
    await app.close();
    expect(await Promise.all(calls)).toEqual([undefined, 'shutting_down', 'shutting_down']);
  });
});
