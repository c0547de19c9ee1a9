import { mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterEach, describe, expect, it } from '@jest/globals';
import {
  applyDecorators,
  Controller,
  Injectable,
  Param,
  ParseIntPipe,
  Post,
  Sse,
  UseInterceptors,
} from '@nestjs/common';
import { FileInterceptor } from '@nestjs/platform-express';
import {
  Backpressure,
  CircuitBreaker,
  CircuitRegistry,
  QueueRegistry,
  RateLimit,
  RateLimiter,
} from 'nestjs-breakwater';
import { concat, defer, of, Subject } from 'rxjs';
import { ADAPTERS, bootApp, type TestApp } from '../../support/app.js';
import { RawClient } from '../../support/raw-client.js';
import { useStores } from '../../support/stores.js';
import { deferred, eventually } from '../../support/wait.js';

const stores = useStores();

const untilQueue = (app: TestApp, expected: Record<string, number>) =>
  eventually(async () =>
    expect(await app.get(QueueRegistry).get('work').stats()).toMatchObject(expected),
  );

describe.each(ADAPTERS)('an event stream with a queue, on %s', (adapter) => {
  async function boot(queue: object, more: MethodDecorator[] = [], resilience = {}) {
    const feeds: Subject<string>[] = [];
    @Injectable()
    class Archive {
      @Backpressure('work') async find(text: string) {
        return { data: text };
      }
    }
    @Controller()
    @UseInterceptors({ intercept: (_context, next) => next.handle() })
    class Feeds {
      constructor(private readonly archive: Archive) {}

      @Sse(':id')
      @applyDecorators(Backpressure('work'), ...more)
      feed(@Param('id', ParseIntPipe) _id: number) {
        const feed = feeds[feeds.push(new Subject()) - 1];
        return concat(
          defer(() => this.archive.find('news')),
          feed,
        );
      }
    }
    const app = await bootApp({
      adapter,
      controllers: [Feeds],
      providers: [Archive],
      resilience: { ...resilience, queues: { work: { concurrency: 1, ...queue } } },
    });
    const open = async () => {
      const count = feeds.length;
      const answer = app.request('GET', '/1');
      await eventually(() => expect(feeds[count]?.observed).toBe(true));
      return { answer, feed: feeds[count] };
    };
    return { app, feeds, open };
  }

  it.each(stores)('gets 503 when it is refused, with slots in $name', async ({ options }) => {
    const resilience = options();
    for (const [queue, error] of [
      [{ maxWait: '50ms' }, 'queue_timeout'],
      [{ maxDepth: 0 }, 'queue_full'],
    ] as const) {
      const { app, open } = await boot({ ...queue, shared: 'redis' in resilience }, [], resilience);
      const first = await open();
      expect(await app.request('GET', '/2')).toMatchObject({
        status: 503,
        headers: { 'retry-after': expect.stringMatching(/^\d+$/) },
        body: { error },
      });
      first.feed.complete();
      await first.answer;
      await untilQueue(app, { running: 0 });
    }
  });

  it('starts after its wait, holds one slot, and lends it to the calls inside', async () => {
    const { app, feeds, open } = await boot({});
    const first = await open();
    const second = app.request('GET', '/2');
    await untilQueue(app, { running: 1, depth: 1 });
    first.feed.complete();
    expect((await first.answer).text).toContain('data: news');
    await eventually(() => expect(feeds[1]?.observed).toBe(true));
    feeds[1].error(new Error('down'));
    expect(await second).toMatchObject({ status: 200, text: expect.stringContaining('error') });
    await untilQueue(app, { running: 0, depth: 0, failed: 1 });
  });

  it('gives up its place and its slot when the client leaves', async () => {
    const { app, feeds } = await boot({});
    const [running, waiting] = [await RawClient.connect(app.url), await RawClient.connect(app.url)];
    running.sendHead('GET /1');
    await running.answer();
    waiting.sendHead('GET /2');
    await untilQueue(app, { running: 1, depth: 1 });
    waiting.close();
    await untilQueue(app, { running: 1, depth: 0 });
    running.close();
    await untilQueue(app, { running: 0 });
    expect(feeds.map(({ observed }) => observed)).toEqual([false]);
  });

  it('frees its slot when a pipe rejects it', async () => {
    const { app } = await boot({});
    expect((await app.request('GET', '/latest')).status).toBe(400);
    await untilQueue(app, { running: 0, failed: 0 });
  });

  it("ends at the queue's timeout", async () => {
    const { app, feeds } = await boot({ timeout: '100ms' });
    expect((await app.request('GET', '/1')).text).toContain('event: error');
    await untilQueue(app, { running: 0, timedOut: 1 });
    expect(feeds[0].observed).toBe(false);
  });

  it.each([
    [undefined, 'circuit_open'],
    [() => of({ data: 'stale' }), 'data: stale'],
  ])('does not wait for a slot while its circuit is open: %#', async (fallback, text) => {
    const breaker = CircuitBreaker({ name: 'feed', fallback });
    const { app, open } = await boot({ maxWait: '1m' }, [breaker]);
    const first = await open();
    app.get(CircuitRegistry).get('feed').forceOpen();
    expect((await app.request('GET', '/2')).text).toContain(text);
    first.feed.complete();
    await first.answer;
  });
});

describe.each(ADAPTERS)('an upload, on %s', (adapter) => {
  const MULTIPART = { 'content-type': 'multipart/form-data; boundary=x', 'content-length': 5000 };
  const CHUNKED = { json: { text: 'x' }, headers: { 'transfer-encoding': 'chunked' } };

  /** The queue's one slot is taken until `finish` is called. */
  async function boot(queue: object, ...more: MethodDecorator[]) {
    const mayEnd = deferred();
    @Controller()
    class Uploads {
      @Post()
      @applyDecorators(Backpressure({ name: 'work', concurrency: 1, ...queue }), ...more)
      async save() {
        await mayEnd.promise;
      }
    }
    const app = await bootApp({ adapter, controllers: [Uploads] });
    const first = app.request('POST', '/');
    await untilQueue(app, { running: 1 });
    return { app, finish: () => (mayEnd.resolve(), first) };
  }

  async function answerToHead(app: TestApp, headers: object): Promise<string> {
    const client = await RawClient.connect(app.url);
    client.sendHead('POST /', headers);
    return client.answer().finally(() => client.close());
  }

  it.each([MULTIPART, { 'content-length': 900_000 }, { 'transfer-encoding': 'chunked' }])(
    'is refused unread, at no charge, when the queue is full: %j',
    async (headers) => {
      const limit = RateLimit({ name: 'saves', limit: 5, window: '1h', count: 'failures' });
      const { app, finish } = await boot({ maxDepth: 0 }, limit);
      expect(await answerToHead(app, headers)).toMatch(/^HTTP\/1.1 503[^]*retry-after: \d/i);
      await untilQueue(app, { refused: 1 });
      await finish();
      await eventually(async () =>
        expect((await app.get(RateLimiter).peek('saves', '127.0.0.1')).remaining).toBe(5),
      );
    },
  );

  it('is refused unread when the circuit is open', async () => {
    const { app, finish } = await boot({}, CircuitBreaker({ name: 'disk' }));
    app.get(CircuitRegistry).get('disk').forceOpen();
    expect(await answerToHead(app, MULTIPART)).toMatch(/^HTTP\/1.1 503[^]*circuit_open/);
    await finish();
  });

  it('is read if it can wait, or a fallback will answer', async () => {
    const roomy = await boot({ maxDepth: 1 });
    const waiting = roomy.app.request('POST', '/', CHUNKED);
    await untilQueue(roomy.app, { depth: 1 });
    await roomy.finish();
    expect((await waiting).status).toBe(201);

    const full = await boot(
      { maxDepth: 0 },
      CircuitBreaker({ name: 'disk', fallback: () => 'later' }),
    );
    full.app.get(CircuitRegistry).get('disk').forceOpen();
    expect((await full.app.request('POST', '/', CHUNKED)).text).toBe('later');
    await full.finish();
  });

  it('is stored as a job while the circuit is open', async () => {
    const { app, finish } = await boot(
      { respond: 'accepted', durable: false },
      CircuitBreaker({ name: 'disk' }),
    );
    app.get(CircuitRegistry).get('disk').forceOpen();
    expect((await app.request('POST', '/', CHUNKED)).status).toBe(202);
    app.get(CircuitRegistry).get('disk').reset();
    await finish();
  });

  if (adapter === 'express') {
    let dest: string;
    afterEach(() => dest && rmSync(dest, { recursive: true, force: true }));

    it.each([
      [{ maxDepth: 0 }, 'queue_full'],
      [{ maxWait: '50ms' }, 'queue_timeout'],
    ])('leaves no file on disk under %j', async (queue, error) => {
      dest = mkdtempSync(join(tmpdir(), 'uploads-'));
      const { app, finish } = await boot(queue, UseInterceptors(FileInterceptor('file', { dest })));
      const body = new FormData();
      body.set('file', new Blob(['content']), 'report.txt');
      const answer = await fetch(app.url, { method: 'POST', body });
      expect(await answer.json()).toMatchObject({ error });
      await eventually(() => expect(readdirSync(dest)).toEqual([]));
      await finish();
    });
  }
});
