import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Param } from '@nestjs/common';
import {
  CircuitRegistry,
  Policies,
  QueueRegistry,
  ResilienceControl,
  UpstreamError,
  UpstreamRegistry,
  type UpstreamOptions,
} from 'nestjs-breakwater';
import { FaultInjector, ManualClock, ResilienceTestingModule } from 'nestjs-breakwater/testing';
import { ADAPTERS, bootApp, type AppSetup } from '../../support/app.js';
import { outcomeOf } from '../../support/breaker-rig.js';
import { answer, startReplica, type Answerer } from '../../support/replicas.js';
import { eventually, sleep } from '../../support/wait.js';

const hang: Answerer = () => undefined;
const drop: Answerer = (response) => response.destroy();
const statusOf = (call: Promise<unknown>) =>
  call.then(
    (value) => (value instanceof Response ? value.status : 200),
    (error) => error.upstreamStatus ?? error.code ?? 'no answer',
  );

async function boot(
  answers: Answerer[],
  options: Partial<UpstreamOptions> = {},
  setup: AppSetup = {},
) {
  const replicas = await Promise.all(answers.map((first) => startReplica(first)));
  const url = replicas.map((replica) => replica.url);
  const upstreams = { dep: { url, retry: { backoff: 0 }, ...options } };
  const app = await bootApp({ ...setup, resilience: { upstreams } });
  const counts = () => replicas.map(({ requests }) => requests.length);
  return { app, replicas, counts, dep: app.get(UpstreamRegistry).get('dep') };
}

function onManualClock() {
  const clock = new ManualClock();
  return { clock, setup: { imports: [ResilienceTestingModule.forRoot({ clock })] } };
}

describe('json', () => {
  it('sends and parses JSON below the base URL, with the headers of both', async () => {
    const replica = await startReplica(answer(200, { stock: 7 }));
    const { dep } = await boot([], {
      url: ` ${replica.url}/v1/ `,
      headers: { 'X-Key': 'k', A: '1' },
    });
    const init = { method: 'post', body: { sku: 7 }, headers: { a: '2' } };
    expect(await dep.json('/stock?x=1', init)).toEqual({ stock: 7 });
    expect(replica.requests[0]).toMatchObject({
      method: 'POST',
      url: '/v1/stock?x=1',
      body: '{"sku":7}',
      headers: { 'x-key': 'k', a: '2', 'content-type': 'application/json' },
    });
    expect(replica.requests[0].headers).not.toHaveProperty('breakwater-context');
    replica.answer = (response) => response.writeHead(204).end();
    expect(await dep.json('stock')).toBeUndefined();
    expect(dep.stats().urls[0].url).toMatch(/^http:\/\/127.0.0.1:\d+\/~[\w-]{6}$/);
  });

  it('refuses a body that JSON would empty, and takes null for none', async () => {
    const { dep, replicas } = await boot([answer(200)]);
    const file = new Blob(['x']);
    for (const body of [
      new FormData(),
      new URLSearchParams('a=1'),
      file,
      file.stream(),
      new ArrayBuffer(1),
    ]) {
      await expect(dep.json('/', { method: 'POST', body })).rejects.toThrow('Use fetch');
    }
    await dep.json('/', { body: null });
    expect(replicas[0].requests).toMatchObject([{ body: '' }]);
  });

  it("throws a client's mistake once, with the upstream's answer, and opens nothing", async () => {
    const { app, dep, counts } = await boot([answer(404, { why: 'gone' }, { 'x-id': '1' })]);
    for (let call = 0; call < 9; call++) await statusOf(dep.json('/'));
    const error: any = await dep.json('/').catch((thrown) => thrown);
    expect(error).toBeInstanceOf(UpstreamError);
    expect([error.upstreamStatus, error.body, error.headers['x-id']]).toEqual([
      404,
      { why: 'gone' },
      '1',
    ]);
    expect([counts(), app.get(CircuitRegistry).get('dep').state]).toEqual([[10], 'closed']);
  });

  it.each([
    [answer(200, 'x'.repeat(2000)), 'more than 1024 bytes'],
    [(response) => response.end('<html>'), 'not JSON'],
  ])('refuses an answer that is too large or no JSON (%#)', async (answerer, message) => {
    const { dep } = await boot([answerer], { maxBodySize: '1kb' });
    await expect(dep.json('/')).rejects.toThrow(message);
  });
});

describe.each(ADAPTERS)('an uncaught error, on %s', (adapter) => {
  it('answers 503, 504 or 502, and shows nothing of the upstream', async () => {
    @Controller()
    class Routes {
      constructor(private readonly upstreams: UpstreamRegistry) {}
      @Get(':status') get(@Param('status') status: string) {
        return this.upstreams.get('dep').json(`/${status}`);
      }
    }
    const echo: Answerer = (response, request) =>
      answer(Number(request.url.slice(1)), 'secret', { 'retry-after': '9' })(response, request);
    const { app } = await boot(
      [echo],
      { retry: false, circuit: false },
      { adapter, controllers: [Routes] },
    );
    const seen = [];
    for (const status of [429, 503, 504, 500, 404]) {
      const reply = await app.request('GET', `/${status}`);
      expect(JSON.stringify(reply.body)).not.toContain('secret');
      seen.push(`${reply.status} ${reply.headers['retry-after']}`);
    }
    expect(seen).toEqual(['503 9', '503 9', '504 undefined', '502 undefined', '502 undefined']);
  });
});

describe.each(['json', 'fetch'] as const)('by %s', (way) => {
  const inOrder = { balance: 'in-order', circuit: { timeout: 700 } } as const;
  const keyed = { method: 'POST', headers: { 'Idempotency-Key': 'a' } };

  it.each([
    ['a read that fails', answer(500), {}, [1, 1]],
    ['a read that times out', hang, {}, [1, 1]],
    ['a read that is refused for long', answer(503, {}, { 'retry-after': '60' }), {}, [1, 1]],
    ['a PUT that fails', drop, { method: 'PUT', body: 'x' }, [1, 1]],
    ['a PUT that times out', hang, { method: 'PUT' }, [1, 0]],
    ['a POST that fails', answer(503), { method: 'POST' }, [1, 0]],
    ['a POST that breaks off', drop, { method: 'POST' }, [1, 0]],
    ['a POST over a limit', answer(429), { method: 'POST' }, [1, 1]],
    ['a keyed POST that fails', answer(500), keyed, [3, 0]],
  ])('%s is sent as often as is safe', async (_name, first, init, expected) => {
    const { dep, counts } = await boot([first, answer(200)], inOrder);
    await statusOf(dep[way]('/', init));
    expect(counts()).toEqual(expected);
  });

  it('a POST that could not connect goes to the spare, with its body', async () => {
    const { dep, replicas } = await boot([hang, answer(200)], inOrder);
    replicas[0].close();
    expect(await statusOf(dep[way]('/', { method: 'POST', body: 'x' }))).toBe(200);
    expect(replicas[1].requests).toMatchObject([{ body: 'x' }]);
  });

  it.each([
    [303, 1],
    [307, 3],
  ])(
    'a POST that a %d sends on to a refusal or a dead server is sent %d times',
    async (status, times) => {
      const [refusing, dead] = [await startReplica(answer(429)), await startReplica()];
      const primaries = [];
      for (const { url } of [refusing, dead])
        primaries.push(await boot([answer(status, {}, { location: url })]));
      dead.close();
      for (const { dep, counts } of primaries) {
        await statusOf(dep[way]('/pay', { method: 'POST', body: 'x' }));
        expect(counts()).toEqual([times]);
      }
    },
  );

  it('a 304 is no failure', async () => {
    const { dep, counts } = await boot([answer(304)]);
    for (let call = 0; call < 9; call++) expect(await statusOf(dep[way]('/'))).toBe(304);
    expect(counts()).toEqual([9]);
  });

  it('no path leads to another origin, and a redirect to one carries no header of ours', async () => {
    const stranger = await startReplica();
    const redirect: Answerer = (response, { url }) =>
      response.writeHead(302, { location: url === '/' ? '/next' : stranger.url }).end();
    const { dep, replicas } = await boot([redirect], {
      headers: { 'x-key': 'k' },
      propagate: true,
    });
    const host = stranger.url.slice('http://'.length);
    for (const path of [stranger.url, `//${host}`, `\\\\${host}`, `${replicas[0].url}@${host}`]) {
      await expect(dep[way](path)).rejects.toThrow('one of its origins');
    }
    expect(await statusOf(dep[way](`${replicas[0].url}/`, { headers: { 'x-own': 'k' } }))).toBe(
      200,
    );
    expect(replicas[0].requests[1].headers).toMatchObject({ 'x-key': 'k', 'x-own': 'k' });
    expect(stranger.requests).toHaveLength(1);
    expect(Object.keys(stranger.requests[0].headers).join()).not.toMatch(/x-|breakwater/);
  });

  it('no path climbs to another resource', async () => {
    const { dep, replicas } = await boot([(response) => response.end('{}')]);
    for (const path of [
      '..',
      '/stock/../admin',
      '/a/%2E%2e?b',
      '/a\\.\t.',
      `${replicas[0].url}/a/..`,
    ]) {
      await expect(dep[way](path)).rejects.toThrow('takes no .. in a path');
    }
    const harmless = ['/a..b/...', '/a?file=/../b'];
    for (const path of harmless) expect(await statusOf(dep[way](path))).toBe(200);
    expect(replicas[0].requests.map(({ url }) => url)).toEqual(harmless);
  });

  it('the timeout covers the body', async () => {
    const { dep } = await boot([(response) => response.write('{')], {
      circuit: { timeout: 500 },
      retry: false,
    });
    const read =
      way === 'json' ? dep.json('/') : dep.fetch('/').then((response) => response.json());
    expect(await outcomeOf(read)).toBe('timeout');
  });

  it("a caller's signal cuts the request", async () => {
    const { dep, replicas } = await boot([hang]);
    const caller = new AbortController();
    const outcome = outcomeOf(dep[way]('/', { method: 'POST', signal: caller.signal }));
    await eventually(() => expect(replicas[0].requests).toHaveLength(1));
    caller.abort(new Error('enough'));
    expect(await outcome).toBe('enough');
    await eventually(() => expect(replicas[0].requests[0].isCut).toBe(true));
  });
});

it('fetch takes a Request, sends its body again, and holds a slot until the answer has ended', async () => {
  let streaming;
  const stream: Answerer = (response) => (streaming = response).write('first');
  const { app, dep, replicas } = await boot([answer(500), stream], {
    balance: 'in-order',
    queue: { concurrency: 1 },
  });
  const running = async () => (await app.get(QueueRegistry).get('dep').stats()).running;
  const response = await dep.fetch(
    new Request(`${replicas[0].url}/a`, { method: 'PUT', body: 'x' }),
  );
  expect([replicas[1].requests[0].body, await running()]).toEqual(['x', 1]);
  streaming.end();
  expect(await response.text()).toBe('first');
  await eventually(async () => expect(await running()).toBe(0));
});

describe('balancing', () => {
  it('gives a request to the least busy', async () => {
    const { dep, counts, replicas } = await boot([hang, hang, hang], { retry: false });
    const calls = Array.from({ length: 9 }, () => statusOf(dep.json('/')));
    await eventually(() => expect(counts()).toEqual([3, 3, 3]));
    replicas.forEach(({ close }) => close());
    await Promise.all(calls);
  });

  it('leaves out a replica that fails more, and gives it its share back gradually', async () => {
    const { clock, setup } = onManualClock();
    let turn = 0;
    const flaky: Answerer = (...args) => answer(turn++ % 2 ? 200 : 500)(...args);
    const { dep, replicas } = await boot(
      [flaky, answer(200), answer(200)],
      { circuit: false },
      setup,
    );
    const shareOf = async (calls: number) => {
      const before = replicas[0].requests.length;
      for (let call = 0; call < calls; call++) await dep.json('/');
      return (replicas[0].requests.length - before) / calls;
    };
    await shareOf(100);
    expect([dep.stats().urls[0].state, await shareOf(30)]).toEqual(['ejected', 0]);
    replicas[0].answer = answer(200);
    await clock.advance('5s');
    expect(await shareOf(150)).toBeLessThan(0.15);
    await clock.advance('10s');
    expect(await shareOf(150)).toBeGreaterThan(0.15);
  });

  it('leaves out a replica that is much slower, and never all of them', async () => {
    const { clock, setup } = onManualClock();
    const [slow, quick] = [200, 10].map(
      (ms): Answerer =>
        (...args) => (clock.advanceSync(ms), answer(200)(...args)),
    );
    const { dep, replicas } = await boot([slow, quick], { circuit: false, retry: false }, setup);
    for (let call = 0; call < 200 && dep.stats().urls[0].state !== 'ejected'; call++) {
      await dep.json('/');
    }
    replicas[1].answer = answer(500);
    for (let call = 0; call < 20; call++) await statusOf(dep.json('/'));
    expect(dep.stats().urls.map(({ state }) => state)).toEqual(['ejected', 'healthy']);
  });

  it("does not hold a 504 against a replica that gave up with the caller's deadline", async () => {
    const { clock, setup } = onManualClock();
    const givesUp: Answerer = (...args) => (clock.advanceSync(90), answer(504)(...args));
    const { app, dep, counts } = await boot([givesUp], { retry: false, propagate: true }, setup);
    const failures = [];
    for (const deadline of [100, 1000]) {
      await statusOf(app.get(Policies).wrap({ deadline }, () => dep.json('/'))());
      failures.push(dep.stats().urls[0].failures);
    }
    expect([counts(), failures]).toEqual([[2], [0, 1]]);
  });

  it("keeps the 504 of a replica that gave up with the caller's deadline", async () => {
    const { clock, setup } = onManualClock();
    const givesUp: Answerer = (...args) => (clock.advanceSync(90), answer(504)(...args));
    const options = { balance: 'in-order' as const, propagate: true };
    const { app, dep, counts } = await boot([givesUp, drop], options, setup);
    const call = app.get(Policies).wrap({ deadline: 100 }, () => dep.json('/'));
    await expect(call()).rejects.toMatchObject({ upstreamStatus: 504 });
    expect(counts()).toEqual([1, 0]);
  });

  it('opens the circuit of a dead URL alone', async () => {
    const { app, dep } = await boot([drop, answer(200)], {
      balance: 'in-order',
      circuit: { consecutiveFailures: 1, resetTimeout: '1m' },
    });
    for (let call = 0; call < 5; call++) await dep.json('/');
    expect(dep.stats().urls).toMatchObject([
      { state: 'open', failures: 1 },
      { state: 'healthy', successes: 5 },
    ]);
    expect(app.get(CircuitRegistry).get('dep').stats().circuits).toMatchObject({
      open: 1,
      closed: 1,
    });
  });

  it('follows a function that lists the URLs, and keeps its last list while that fails', async () => {
    const { clock, setup } = onManualClock();
    const [first, second] = [
      await startReplica(answer(200, 1)),
      await startReplica(answer(200, 2)),
    ];
    let list = async (): Promise<string[]> => [first.url];
    const { dep } = await boot([], { url: () => list() }, setup);
    const later = async () => (await clock.advance('10s'), await dep.json('/'), dep.json('/'));
    expect(await dep.json('/')).toBe(1);
    list = () => Promise.reject(new Error('no DNS'));
    expect(await later()).toBe(1);
    list = async () => [second.url];
    expect(await later()).toBe(2);
  });
});

describe('a hedge', () => {
  const options = { balance: 'in-order', hedge: { after: 50 } } as const;

  it('answers for a slow read, cuts the first copy, and is charged to the limit', async () => {
    const rateLimit = { limit: 2, window: '1h' };
    const { dep, replicas } = await boot([hang, answer(200, 'second')], { ...options, rateLimit });
    await dep.fetch('/').then((response) => expect(response.json()).resolves.toBe('second'));
    await eventually(() => expect(replicas[0].requests[0].isCut).toBe(true));
    expect(await statusOf(dep.json('/'))).toBe('rate_limited');
  });

  it('adds a tenth at most, and nothing to a write or while the upstream sheds', async () => {
    const slow: Answerer = (...args) => sleep(300).then(() => answer(200)(...args));
    const { dep, counts, replicas } = await boot([slow], { hedge: { after: 50 }, retry: false });
    await dep.json('/', { method: 'PUT' });
    await Promise.all(Array.from({ length: 50 }, () => dep.json('/')));
    await eventually(() => expect(counts()).toEqual([56]));
    replicas[0].answer = answer(503);
    for (let call = 0; call < 10; call++) await statusOf(dep.json('/'));
    replicas[0].answer = slow;
    const [before] = counts();
    await statusOf(dep.json('/'));
    expect(counts()[0] - before).toBeLessThanOrEqual(1);
  });

  it('follows recent latency', async () => {
    const { dep, replicas } = await boot([answer(200), answer(200, 'second')], {
      ...options,
      hedge: true,
    });
    for (let call = 0; call < 100; call++) await dep.json('/');
    replicas[0].answer = hang;
    expect(await dep.json('/')).toBe('second');
  });
});

it('works with injected faults and live overrides', async () => {
  const { app, dep, counts } = await boot(
    [answer(200)],
    {},
    { imports: [ResilienceTestingModule.forRoot()] },
  );
  app.get(FaultInjector).fail('dep', { times: 2 });
  expect([await statusOf(dep.json('/')), counts()]).toEqual([200, [1]]);
  await app.get(ResilienceControl).override({ retries: { dep: { attempts: 1 } } }, { for: '1m' });
  app.get(FaultInjector).fail('dep', { times: 1 });
  await expect(dep.json('/')).rejects.toThrow('Injected');
});

it.each([
  [{ url: undefined }, 'url is required'],
  [{ url: 'inventory:3000' }, 'url must be 1 to 1000 http'],
  [{ url: 'http://user:secret@127.0.0.1' }, /^(?!.*secret).*no password/],
  [{ headers: { a: 'secret\nb' } }, /^(?!.*secret).*headers must be/],
  [{ balance: 'random' }, 'balance must be one of'],
  [{ circuit: { timeout: 'soon' } }, 'upstreams.dep.circuit: timeout must be'],
  [{ rateLimit: 'unknown' }, "no policy is named 'unknown'"],
  [{ queue: { respond: 'accepted', durable: false } }, 'must answer its caller'],
])('stops the boot for %j', async (options: any, message) => {
  await expect(boot([hang], options)).rejects.toThrow(message);
});
