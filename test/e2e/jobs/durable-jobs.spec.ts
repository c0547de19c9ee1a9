import { AsyncLocalStorage } from 'node:async_hooks';
import { describe, expect, it } from '@jest/globals';
import {
  Body,
  ConflictException,
  Controller,
  Get,
  HttpException,
  Injectable,
  NotFoundException,
  Param,
  Post,
  Req,
  Scope,
} from '@nestjs/common';
import {
  GrpcNotFoundException,
  KafkaRetriableException,
  RpcException,
} from '@nestjs/microservices';
import { WsException } from '@nestjs/websockets';
import {
  Backpressure,
  CallTimeoutError,
  CircuitBreaker,
  CircuitOpenError,
  CircuitRegistry,
  currentSignal,
  QueueRegistry,
  RateLimitedError,
} from 'nestjs-breakwater';
import { ADAPTERS, bootApp } from '../../support/app.js';
import { outcomeOf, useJobsRedis } from '../../support/durable-rig.js';
import { deferred, eventually, sleep } from '../../support/wait.js';

const rig = useJobsRedis();

/** A producer whose jobs another instance runs. */
async function bootPair(options, work?) {
  const worker = await rig.boot(options, work);
  return { worker, ...(await rig.boot({ ...options, worker: false })) };
}

const throwing = (error: unknown) => () => Promise.reject(error);

describe('values', () => {
  it('carries arguments and results between instances', async () => {
    const { call, queue } = await bootPair({});
    const value = { at: new Date(5), big: 2n ** 70n, none: undefined, bytes: Buffer.from('é') };
    expect(await call(value)).toStrictEqual(value);
    expect(await call()).toBeUndefined();
    const { jobId } = await queue.enqueue(value);
    await eventually(async () =>
      expect(await queue.job(jobId)).toEqual({ state: 'completed', attempts: 1, result: value }),
    );
  });

  it('refuses what cannot be carried before it is queued', async () => {
    const { call, queue } = await rig.boot({ worker: false });
    await expect(call({ onDone() {} })).rejects.toThrow(
      'Jobs.run: arguments[0].onDone is a function',
    );
    await expect(queue.enqueue('x'.repeat(2 ** 20))).rejects.toMatchObject({ status: 413 });
    expect((await queue.stats()).depth).toBe(0);
  });

  it('fails a job whose result cannot be carried, without running it again', async () => {
    let runs = 0;
    const { call } = await rig.boot({ attempts: 3 }, (large) => {
      runs++;
      return large ? 'x'.repeat(2 ** 20) : new WeakMap();
    });
    await expect(call(false)).rejects.toThrow('Jobs.run: result is an instance of WeakMap');
    await expect(call(true)).rejects.toThrow(RangeError);
    expect(runs).toBe(2);
  });

  it("treats a client's text as an id and nothing else", async () => {
    const { queue } = await rig.boot({ worker: false });
    const { jobId } = await queue.enqueue(1);
    for (const id of ['meta', 'wait', 'id', '', '*', `${jobId}:lock`, `${jobId}\n`, undefined]) {
      expect(await queue.job(id)).toBeUndefined();
    }
  });

  it('fails a foreign job, and leaves one of a newer format for a newer worker', async () => {
    await rig.boot({}, throwing(new Error('ran')));
    const foreign = await rig.bullmq().add('other', { rows: 1 });
    const newer = await rig.bullmq().add('other', { v: 2 });
    await eventually(async () => {
      expect([await foreign.getState(), await newer.getState()]).toEqual(['failed', 'delayed']);
    });
    expect((await rig.bullmq().getJob(foreign.id)).failedReason).toContain('was not added by');
  });
});

describe('errors', () => {
  class OutOfStock extends ConflictException {}
  class NotInRoom extends WsException {}

  it.each([
    [new NotFoundException('No such order'), NotFoundException],
    [new HttpException({ reason: ['a'] }, 418), HttpException],
    [new OutOfStock(), ConflictException],
    [new RpcException('No such order'), RpcException],
    [new RpcException({ code: 5, message: 'No such order', ids: [{ id: 7 }] }), RpcException],
    [new KafkaRetriableException('Later'), KafkaRetriableException],
    [new GrpcNotFoundException('No such order'), GrpcNotFoundException],
    [new NotInRoom({ room: 'lobby' }), WsException],
    [new CircuitOpenError('payments', 4000), CircuitOpenError],
    [new RateLimitedError('mail', 2000, '5/1m'), RateLimitedError],
    [Object.assign(new TypeError('dropped'), { code: 'E_ODD' }), TypeError],
    [new Error('bullmq:rateLimitExceeded'), Error],
  ])('gives the caller %p', async (thrown: any, errorClass) => {
    const { call } = await bootPair({}, throwing(thrown));
    const error = await call().catch((caught) => caught);
    expect(error).toBeInstanceOf(errorClass);
    expect(error).toMatchObject({ ...thrown, name: thrown.name, message: thrown.message });
  });

  it.each([
    ['an instance', { code: 5, metadata: new Map([['a', 'b']]) }, { code: 5 }],
    [
      "a client's error",
      Object.assign(new Error('no'), { code: 5, config: { token: 'secret' } }),
      { code: 5, message: 'no' },
    ],
    ['too much', { message: 'no', rows: 'x'.repeat(2 ** 20) }, 'no'],
  ])('carries what it can of an RpcException that holds %s', async (_, answer, carried) => {
    const { call } = await bootPair({}, throwing(new RpcException(answer)));
    expect((await call().catch((caught) => caught)).getError()).toEqual(carried);
  });

  it('runs a job that throws up to its attempts', async () => {
    const runs = { once: 0, always: 0 };
    const { call, worker } = await bootPair({ attempts: 3 }, (fails) => {
      if (++runs[fails] < 2 || fails === 'always') throw new Error(`run ${runs[fails]}`);
    });
    expect(await Promise.all([call('once'), call('always')].map(outcomeOf))).toEqual([
      'ok',
      'run 3',
    ]);
    expect(await worker.queue.stats()).toMatchObject({ completed: 1, failed: 1 });
  });

  it('answers a timeout at once, and keeps the slot until the work ends', async () => {
    const gate = deferred();
    const { call, queue } = await bootPair({ timeout: 50, concurrency: 1 }, () => gate.promise);
    await expect(call()).rejects.toThrow(CallTimeoutError);
    const { jobId } = await queue.enqueue();
    await sleep(100);
    expect(await queue.stats()).toMatchObject({ running: 1, depth: 1 });
    gate.resolve();
    await eventually(async () => expect((await queue.job(jobId)).state).toBe('completed'));
  });

  it('holds accepted jobs while a circuit is open, and spends no attempt', async () => {
    @Injectable()
    class Mail {
      @Backpressure({ name: 'jobs', durable: true, concurrency: 2, maxDepth: 5 })
      @CircuitBreaker({ name: 'smtp', resetTimeout: 500 })
      async send(index: number) {
        return index;
      }
    }
    const { get } = await bootApp({ resilience: rig.resilience, providers: [Mail] });
    const queue = get(QueueRegistry).get('jobs');
    const tools = rig.bullmq();
    await tools.pause();
    const jobs = await Promise.all([0, 1, 2, 3, 4].map((index) => queue.enqueue(index)));
    await get(CircuitRegistry).get('smtp').forceOpen();
    await tools.resume();
    await eventually(async () => expect(await tools.getDelayedCount()).toBe(5));
    expect(await outcomeOf(queue.enqueue(5))).toBe('queue_full');
    await get(CircuitRegistry).get('smtp').reset();
    await eventually(async () => {
      const views = await Promise.all(jobs.map(({ jobId }) => queue.job(jobId)));
      expect(views).toEqual(jobs.map((_, result) => ({ state: 'completed', attempts: 1, result })));
    });
  });
});

describe('callers', () => {
  it("passes a caller's abort to the job that another instance is running", async () => {
    const started = deferred<AbortSignal>();
    const { call, worker } = await bootPair({ attempts: 3 }, (_, signal) => {
      started.resolve(signal);
      return sleep(20_000, undefined, { signal });
    });
    const controller = new AbortController();
    const outcome = outcomeOf(call(1, controller.signal));
    const signal = await started.promise;
    controller.abort(new Error('gone'));
    expect(await outcome).toBe('gone');
    await eventually(async () => expect((await worker.queue.stats()).cancelled).toBe(1));
    expect(signal.aborted).toBe(true);
  });

  it('gives up when no worker exists, even with no maxWait', async () => {
    const { call, queue } = await rig.boot({ worker: false, maxWait: false, stallTimeout: 500 });
    expect(await outcomeOf(call())).toBe('queue_timeout');
    expect(await queue.stats()).toMatchObject({ depth: 0, expired: 1 });
  });

  it('tells a caller whose job another tool removed', async () => {
    const { call } = await rig.boot({ worker: false });
    const outcome = outcomeOf(call());
    await eventually(async () => expect(await rig.bullmq().count()).toBe(1));
    await rig.bullmq().drain();
    expect(await outcome).toBe('store_unavailable');
  });

  it('gets its result though the message was lost', async () => {
    const { call } = await bootPair({}, () => rig.server.client.client('KILL', 'TYPE', 'pubsub'));
    expect(await call()).toBeGreaterThan(0);
  });

  it("bases Retry-After on how fast another instance's worker drains the queue", async () => {
    const { call, queue } = await bootPair({ concurrency: 1, maxDepth: 20 }, () => sleep(200));
    await call();
    await rig.bullmq().pause();
    await Promise.all(Array.from({ length: 20 }, () => queue.enqueue()));
    const error = await queue.enqueue().catch((caught) => caught);
    expect(error.retryAfterSeconds).toBeGreaterThanOrEqual(4);
    expect(error.retryAfterSeconds).toBeLessThan(60);
  });

  it('runs jobs in an empty async context', async () => {
    const storage = new AsyncLocalStorage();
    const { call } = await storage.run('boot', () =>
      rig.boot({}, () => {
        const seen = storage.getStore();
        storage.enterWith('an earlier job');
        return seen;
      }),
    );
    expect([await storage.run('request', call), await call()]).toEqual([undefined, undefined]);
  });
});

it('shares the slots between workers, and gives them to the one that stays', async () => {
  const gate = deferred();
  const running = { first: 0, second: 0 };
  const boot = (name: string) =>
    rig.boot({ concurrency: 4 }, (brief) => {
      running[name]++;
      return (brief ? sleep(50) : gate.promise).finally(() => running[name]--);
    });
  const first = await boot('first');
  await Promise.all(Array.from({ length: 900 }, () => first.queue.enqueue(true)));
  const second = await boot('second');
  await eventually(() => expect(running).toEqual({ first: 2, second: 2 }));
  await rig.bullmq().drain();
  await second.close();
  await Promise.all(Array.from({ length: 6 }, () => first.queue.enqueue(false)));
  await eventually(() => expect(running).toEqual({ first: 4, second: 0 })).finally(gate.resolve);
});

it('keeps finished jobs for a bounded number and time, on an idle queue too', async () => {
  const { call } = await rig.boot({ keep: { count: 3, age: '2s' } }, (input) => {
    if (input % 2) throw new Error('odd');
  });
  for (let input = 0; input < 8; input++) await outcomeOf(call(input));
  const kept = await rig.bullmq().getJobs(['completed', 'failed']);
  expect(kept.map((job) => job.data.json[0]).sort()).toEqual([2, 3, 4, 5, 6, 7]);
  await eventually(async () => {
    expect((await rig.keys()).filter((key) => /-/.test(key) && !/stalled/.test(key))).toEqual([]);
    expect(await rig.server.client.xlen(rig.bullmq().keys.events)).toBe(0);
  });
});

it.each(ADAPTERS)('answers with the result, the status or 202 on %s', async (adapter) => {
  @Controller()
  class Routes {
    @Post('now')
    @Backpressure({ name: 'now', durable: true })
    async now(@Body() body: any) {
      if (body.missing) throw new NotFoundException('No such order');
      return body;
    }

    @Post('later')
    @Backpressure({ name: 'later', durable: true, respond: 'accepted', maxDepth: 1, worker: false })
    async later() {}
  }
  const { request } = await bootApp({ adapter, resilience: rig.resilience, controllers: [Routes] });
  expect(await request('POST', '/now', { json: { a: 1 } })).toMatchObject({
    status: 201,
    body: { a: 1 },
  });
  expect(await request('POST', '/now', { json: { missing: true } })).toMatchObject({
    status: 404,
    body: { message: 'No such order' },
  });
  expect(await request('POST', '/later')).toMatchObject({
    status: 202,
    body: { jobId: expect.any(String) },
  });
  expect(await request('POST', '/later')).toMatchObject({
    status: 503,
    headers: { 'retry-after': '1' },
    body: { error: 'queue_full' },
  });
});

it.each(ADAPTERS)(
  'finishes a write that has begun when its client leaves, on %s',
  async (adapter) => {
    const gate = deferred();
    const steps = [];

    @Controller()
    class Orders {
      @Post(':id')
      @Backpressure({ name: 'jobs', durable: true, concurrency: 1 })
      async place(@Param('id') id: string) {
        steps.push(`${id} charged`);
        await gate.promise;
        steps.push(`${id} ${currentSignal().aborted ? 'cut' : 'shipped'}`);
      }
    }
    const { request, get } = await bootApp({
      adapter,
      resilience: rig.resilience,
      controllers: [Orders],
    });
    const untilStats = (stats: Record<string, unknown>) =>
      eventually(async () =>
        expect(await get(QueueRegistry).get('jobs').stats()).toMatchObject(stats),
      );
    const client = new AbortController();
    for (const [depth, id] of ['a', 'b'].entries()) {
      request('POST', `/${id}`, { signal: client.signal }).catch(String);
      await untilStats({ running: 1, depth });
    }
    client.abort();
    await untilStats({ depth: 0, cancelled: 1 }).finally(gate.resolve);
    await untilStats({ completed: 1 });
    expect(steps).toEqual(['a charged', 'a shipped']);
  },
);

describe('boot errors', () => {
  const durable = { name: 'jobs', durable: true };
  const boot = (metadata) => bootApp({ resilience: rig.resilience, ...metadata });

  it('refuses adaptive concurrency', async () => {
    await expect(rig.boot({ concurrency: 'adaptive' })).rejects.toThrow(/Jobs\.run.*'adaptive'/);
  });

  it('refuses request scope', async () => {
    @Injectable({ scope: Scope.REQUEST })
    class Scoped {
      @Backpressure(durable)
      async run() {}
    }
    await expect(boot({ providers: [Scoped] })).rejects.toThrow(/Scoped\.run.*request-scoped/);
  });

  it('refuses @Req()', async () => {
    @Controller()
    class Routes {
      @Get()
      @Backpressure(durable)
      async run(@Req() _request: unknown) {}
    }
    await expect(boot({ controllers: [Routes] })).rejects.toThrow(/Routes\.run.*@Req/);
  });

  it('refuses a second method', async () => {
    @Injectable()
    class Two {
      @Backpressure(durable)
      async first() {}
      @Backpressure('jobs')
      async second() {}
    }
    await expect(boot({ providers: [Two] })).rejects.toThrow(
      /Two\.second.*already runs Two\.first/,
    );
  });
});
