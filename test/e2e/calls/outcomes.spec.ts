import { once } from 'node:events';
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { PassThrough } from 'node:stream';
import { afterEach, describe, expect, it } from '@jest/globals';
import { Controller, Get, Injectable, Post } from '@nestjs/common';
import {
  CircuitBreaker,
  CircuitRegistry,
  Policies,
  ResilienceEvents,
  Retry,
  type WrapOptions,
} from 'nestjs-breakwater';
import { defer, lastValueFrom, of, Subject, throwError } from 'rxjs';
import { bootApp } from '../../support/app.js';
import { boom, fine, outcomeOf } from '../../support/breaker-rig.js';
import { deferred, eventually, sleep } from '../../support/wait.js';

async function boot(options: WrapOptions, providers = []) {
  const app = await bootApp({ providers });
  const [mistakes, pauses] = [[], []];
  app.get(ResilienceEvents).subscribe((event) => {
    if (event.type === 'failure') mistakes.push((event.error as Error).message);
    if (event.type === 'retry') pauses.push(event.delayMs);
  });
  const run = app.get(Policies).wrap(options, async (work: () => any) => work());
  return { app, run, mistakes, pauses, circuit: () => app.get(CircuitRegistry).stats()[0] };
}

describe("a response's body", () => {
  const closers = [];
  afterEach(() => closers.splice(0).forEach((close) => close()));

  async function serve(listener: RequestListener) {
    const server = createServer(listener);
    closers.push(() => server.close().closeAllConnections());
    await once(server.listen(0, '127.0.0.1'), 'listening');
    return `http://127.0.0.1:${(server.address() as AddressInfo).port}/`;
  }

  it('that stalls meets the timeout, counts as a failure and frees its socket', async () => {
    const closed = deferred();
    const url = await serve((_request, response) =>
      response.on('close', closed.resolve).write('{'),
    );
    const { run, circuit } = await boot({ circuit: { timeout: 1000 } });
    const response = await run(() => fetch(url));
    expect(await outcomeOf(response.json())).toBe('timeout');
    await closed.promise;
    expect(circuit()).toMatchObject({ successes: 0, failures: 1, timeouts: 1 });
  });

  it('that breaks off is a failure', async () => {
    const begun = deferred<any>();
    const url = await serve((_request, response) =>
      response.write('{', () => begun.resolve(response)),
    );
    const { run, circuit } = await boot({ circuit: {} });
    const response = await run(() => fetch(url));
    (await begun.promise).destroy();
    await expect(response.text()).rejects.toThrow();
    await eventually(() => expect(circuit()).toMatchObject({ successes: 0, failures: 1 }));
  });

  it.each([10, 3_000_000])('of %i bytes waits for a slow reader', async (size) => {
    const url = await serve((_request, response) =>
      response.setHeader('a', 'b').end('x'.repeat(size)),
    );
    const { run, circuit } = await boot({ circuit: { timeout: 1000 } });
    const response = await run(() => fetch(url));
    expect([response.url, response.type, response.headers.get('a')]).toEqual([url, 'basic', 'b']);
    await sleep(1100);
    expect((await response.text()).length).toBe(size);
    expect(circuit()).toMatchObject({ successes: 1, failures: 0 });
  });
});

describe('an outcome that is replaced', () => {
  const HOLDERS: Record<string, (stream: any) => any> = {
    "axios's error": (data) => Promise.reject({ response: { status: 503, data } }),
    'an error around it': (data) =>
      Promise.reject(new Error('failed', { cause: { response: { status: 503, data } } })),
    "undici's result": (body) => ({ statusCode: 503, headers: {}, body }),
    'a stream that comes after the timeout': (stream) => sleep(60).then(() => stream),
  };
  const isFailureResult = (value) => value?.statusCode === 503;

  it.each(Object.entries(HOLDERS))(
    'by a retry or a fallback is closed: %s',
    async (_name, give) => {
      const { run } = await boot({
        retry: { attempts: 2, backoff: 0, retryOnTimeout: true },
        circuit: { timeout: 20, isFailureResult, fallback: () => 'fallback' },
      });
      const streams = [];
      expect(await run(() => give(streams[streams.push(new PassThrough()) - 1]))).toBe('fallback');
      await eventually(() =>
        expect(streams.map(({ destroyed }) => destroyed)).toEqual([true, true]),
      );
    },
  );

  it('stays open if the fallback passes its body on', async () => {
    const fallback = (_work, { result }) => new Response(result.body);
    const { run } = await boot({ circuit: { fallback } });
    const response = await run(() => new Response('sorry', { status: 503 }));
    expect([response.status, await response.text()]).toEqual([200, 'sorry']);
  });
});

describe('a mistake in a test of failures is logged, and the default decides', () => {
  it.each(['retry', 'circuit'])('for a promise from the isFailureResult of a %s', async (kind) => {
    const isFailureResult = () => Promise.resolve(false);
    const { run, mistakes, pauses } = await boot({ retry: {}, [kind]: { isFailureResult } });
    expect([await run(fine), pauses]).toEqual(['fine', []]);
    expect(mistakes[0]).toContain('isFailureResult must answer at once');
  });

  it.each([boom, () => JSON.parse('{')])('for a retryIf that fails (%#)', async (retryIf: any) => {
    const { run, mistakes, pauses } = await boot({ retry: { retryIf, backoff: 0 } });
    expect([await outcomeOf(run(boom)), pauses.length]).toEqual(['boom', 2]);
    expect(mistakes[0]).toMatch(/^retryIf .*the default decided/);
  });
});

describe('backoff', () => {
  it('grows from a min of 0', async () => {
    const { run, pauses } = await boot({ retry: { backoff: { min: 0, max: '5s' } } });
    await outcomeOf(run(boom));
    expect(pauses[0]).toBeGreaterThan(0);
    expect(pauses[1]).toBeGreaterThanOrEqual(200);
  });

  it('may be a function, whose mistakes are logged', async () => {
    const backoff = (attempt, error) => (attempt === 1 ? `${error.message.length} ms` : 'soon');
    const { run, pauses, mistakes } = await boot({ retry: { backoff } });
    await outcomeOf(run(boom));
    expect([pauses[0], pauses[1] >= 200]).toEqual([4, true]);
    expect(mistakes).toEqual(["backoff must give a duration but gave 'soon'"]);
  });
});

describe('a decorator on a class', () => {
  @Injectable()
  @Retry({ backoff: 0 })
  @CircuitBreaker()
  class Client {
    subscriptions = 0;
    readonly changes = new Subject();

    get() {
      return defer(() => (++this.subscriptions < 3 ? throwError(() => new Error()) : of('got')));
    }

    post() {
      return Promise.resolve('posted');
    }

    urlOf(id: number) {
      return `/items/${id}`;
    }

    subject() {
      return this.changes;
    }
  }

  it('protects the Observables of plain methods, and leaves helpers as they are', async () => {
    const { app, mistakes } = await boot({ retry: {} }, [Client]);
    const client = app.get(Client);
    expect([client.urlOf(1), client.subject()]).toEqual(['/items/1', client.changes]);
    expect(await lastValueFrom(client.get())).toBe('got');
    expect(app.get(CircuitRegistry).stats()).toMatchObject([
      { name: 'Client.get', failures: 2, successes: 1 },
    ]);
    expect(mistakes).toEqual([]);
  });

  it('names once a method that gives a promise without being async', async () => {
    const { app, mistakes } = await boot({ retry: {} }, [Client]);
    const client = app.get(Client);
    expect([await client.post(), await client.post()]).toEqual(['posted', 'posted']);
    expect(mistakes).toEqual([expect.stringMatching(/^Client.post: returns a promise/)]);
  });

  it("retries a controller's reads, and a write only if it asks itself", async () => {
    const runs = { read: 0, charge: 0, keyed: 0 };
    @Controller()
    @Retry({ backoff: 0 })
    class Routes {
      @Get('read') read() {
        return (runs.read++, boom());
      }
      @Post('charge') charge() {
        return (runs.charge++, boom());
      }
      @Post('keyed') @Retry({ backoff: 0 }) keyed() {
        return (runs.keyed++, boom());
      }
    }
    const app = await bootApp({ controllers: [Routes] });
    await app.request('GET', '/read');
    await app.request('POST', '/charge');
    await app.request('POST', '/keyed');
    expect(runs).toEqual({ read: 3, charge: 1, keyed: 3 });
  });
});
