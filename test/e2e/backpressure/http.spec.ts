import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Param, Post } from '@nestjs/common';
import { Backpressure, CallSignal, QueueRegistry } from 'nestjs-breakwater';
import { ADAPTERS, bootApp } from '../../support/app.js';
import { countStatuses } from '../../support/http-client.js';
import { newGates, openGatesAfterEach } from '../../support/queue-app.js';
import { eventually, sleep } from '../../support/wait.js';

describe.each(ADAPTERS)('@Backpressure on a route, on %s', (adapter) => {
  openGatesAfterEach();

  async function boot(options: object) {
    const gates = newGates();

    @Controller()
    class Routes {
      @Post('work/:id')
      @Backpressure({ name: 'work', concurrency: 1, ...options })
      async work(@Param('id') id: string, @CallSignal() signal: AbortSignal) {
        return { result: await gates.pass(id, signal) };
      }

      @Get('other')
      @Backpressure({ concurrency: 1, maxDepth: 0 })
      other() {
        return 'served';
      }
    }

    const app = await bootApp({ adapter, controllers: [Routes] });
    const queue = app.get(QueueRegistry).get('work');
    const untilStats = (expected: any) =>
      eventually(async () => expect(await queue.stats()).toMatchObject(expected));
    const post = (id: string, rest = {}) => app.request('POST', `/work/${id}`, rest);
    return { ...app, gates, queue, untilStats, post };
  }

  it('serves what fits, refuses the rest, and starves no other queue', async () => {
    const { post, request, gates, untilStats } = await boot({ concurrency: 2, maxDepth: 3 });
    const answers = Array.from({ length: 12 }, (_, n) => post(`${n}`));
    await untilStats({ running: 2, depth: 3, refused: 7 });
    expect((await request('GET', '/other')).text).toBe('served');
    gates.openAll();
    expect(countStatuses(await Promise.all(answers))).toEqual({ 201: 5, 503: 7 });
  });

  it('answers 504 when the run times out', async () => {
    const { post } = await boot({ timeout: '20ms' });
    expect(await post('a')).toMatchObject({ status: 504, body: { error: 'timeout' } });
  });

  it('frees the place of a client that goes away, and signals one that is running', async () => {
    const { post, gates, untilStats } = await boot({ maxDepth: 1 });
    const [running, waiting] = [new AbortController(), new AbortController()];
    post('running', { signal: running.signal }).catch(() => undefined);
    await untilStats({ running: 1 });
    post('waiting', { signal: waiting.signal }).catch(() => undefined);
    await untilStats({ depth: 1 });

    waiting.abort();
    await untilStats({ depth: 0, cancelled: 1 });
    running.abort();
    await eventually(() => expect(gates.signals.get('running').aborted).toBe(true));
    await untilStats({ running: 1 });
    gates.openAll();
    expect((await post('next')).status).toBe(201);
    expect(gates.started).toEqual(['running', 'next']);
  });

  it('answers 202 with a job that outlives its connection, or 503 when full', async () => {
    const options = { respond: 'accepted', durable: false, maxDepth: 1 };
    const { post, gates, queue } = await boot(options);
    const answers = [await post('a'), await post('b'), await post('c')];
    expect(answers.map(({ status }) => status)).toEqual([202, 202, 503]);
    expect(answers[1].body).toEqual({ jobId: expect.any(String) });

    await sleep(30);
    gates.openAll();
    const done = { state: 'completed', attempts: 1, result: { result: 'done b' } };
    await eventually(async () => expect(await queue.job(answers[1].body.jobId)).toEqual(done));
    expect([...gates.signals.values()].map(({ aborted }) => aborted)).toEqual([false, false]);
  });

  it('gives the request to priority and fairBy', async () => {
    const { post, gates, untilStats } = await boot({
      priority: (request, context) => context.getType() === 'http' && request.headers['x-priority'],
      fairBy: (request) => request.headers['x-tenant'],
    });
    const answers = [];
    for (const [depth, id] of ['first', 'a1', 'a2', 'b1', 'urgent'].entries()) {
      const priority = id === 'urgent' && { 'x-priority': ' High' };
      answers.push(post(id, { headers: { 'x-tenant': id[0].repeat(500), ...priority } }));
      await untilStats({ running: 1, depth });
    }
    gates.openAll();
    await Promise.all(answers);
    expect(gates.started).toEqual(['first', 'urgent', 'a1', 'b1', 'a2']);
  });
});
