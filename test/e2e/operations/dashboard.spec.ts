import { afterEach, describe, expect, it, jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Redis } from 'ioredis';
import {
  Backpressure,
  CircuitRegistry,
  QueueRegistry,
  RateLimit,
  ResilienceControl,
  UpstreamRegistry,
} from 'nestjs-breakwater';
import { ResilienceDashboardModule } from 'nestjs-breakwater/dashboard';
import { ResilienceHealthIndicator } from 'nestjs-breakwater/health';
import { Fleet } from '../../../libs/resilience/src/control/fleet.js';
import { Runtime } from '../../../libs/resilience/src/nest/runtime.js';
import { ADAPTERS } from '../../support/app.js';
import { statusesOf } from '../../support/http-client.js';
import { bootShop, fillQueue, Shop } from '../../support/observed-app.js';
import { answer, startReplica } from '../../support/replicas.js';
import { eventually, sleep } from '../../support/wait.js';
import { basicGuard, bootFleet, bootWatched, OPERATOR } from '../../support/watched-fleet.js';

const accept = 'application/json';
const times = (count: number, call: (index: number) => Promise<unknown>) =>
  Promise.allSettled(Array.from({ length: count }, (_, index) => call(index)));

it('refuses to mount with neither a guard nor public: true, or with unguarded actions', async () => {
  const { forRoot } = ResilienceDashboardModule;
  for (const options of [undefined, {}, { public: 'false' }, { guard: [] }, { guard: undefined }]) {
    expect(() => forRoot(options as any)).toThrow('forRoot({ guard })');
  }
  expect(() => forRoot({ public: true, guard: class {} as any })).toThrow('both');
  expect(() => forRoot({ public: true, actions: true })).toThrow('need a guard');
  await expect(bootShop({ imports: [ResilienceDashboardModule] })).rejects.toThrow('{ guard }');
});

it('takes a rate limit that slows down guessing at its guard', async () => {
  const decorators = [RateLimit({ limit: 2, window: '1m', count: 'failures' })];
  const app = await bootWatched({ guard: basicGuard, actions: true, decorators });
  expect(await statusesOf(app, 3, 'GET', '/dashboard')).toEqual([401, 401, 429]);
});

describe.each(ADAPTERS)('on %s', (adapter) => {
  it('guards the page and its figures alike, and is read-only by default', async () => {
    const resilience = { globalRateLimit: { limit: 0, window: '1m' } };
    const app = await bootWatched({ guard: basicGuard }, { adapter, resilience });
    const get = (path, headers = {}) => app.request('GET', path, { headers });
    for (const path of ['/dashboard', '/dashboard/']) {
      expect([(await get(path)).status, (await get(path, { accept })).status]).toEqual([401, 401]);
      expect((await get(path, OPERATOR)).text).toContain('<!doctype html>');
    }
    expect((await get('/dashboard/more', OPERATOR)).status).toBeGreaterThanOrEqual(404);
    expect((await app.view()).text).not.toContain('question');
    expect((await app.act({ action: 'pause', target: 'mail' })).status).toBeGreaterThanOrEqual(404);
  });

  it('lets no other site act or read, even where CORS allows everybody', async () => {
    const prepare = (app) => app.enableCors({ origin: true, credentials: true });
    const app = await bootWatched(undefined, { adapter, prepare });
    const pause = { action: 'pause', target: 'mail' };
    const origin = 'https://elsewhere.example';
    for (const headers of [
      { 'sec-fetch-site': 'cross-site' },
      { 'sec-fetch-site': 'same-site', origin: app.url },
      { origin },
      { origin, 'x-forwarded-host': 'elsewhere.example' },
      { origin: 'null' },
    ]) {
      expect((await app.act(pause, headers)).status).toBe(403);
      const read = await app.request('GET', '/dashboard', {
        headers: { ...OPERATOR, ...headers, accept },
      });
      expect(read.status).toBe(403);
    }
    expect((await app.act(pause, { 'content-type': 'text/plain' })).status).toBe(415);
    expect((await app.act(pause, { authorization: '' })).status).toBe(401);
    expect(
      (await app.request('PUT', '/dashboard', { json: pause, headers: OPERATOR })).status,
    ).toBe(405);
    expect(await app.get(ResilienceControl).history()).toEqual([]);
    expect((await app.act(pause, { origin: app.url })).status).toBe(200);
  });
});

it("leaves the slash to Fastify's own ignoreTrailingSlash", async () => {
  const adapterOptions = { routerOptions: { ignoreTrailingSlash: true } };
  const app = await bootWatched({ public: true }, { adapter: 'fastify', adapterOptions });
  expect((await app.request('GET', '/dashboard/')).status).toBe(200);
});

describe('the headline and health', () => {
  const troubles = {
    'Some calls of circuit bank fail': ({ office }) =>
      times(100, (n) => office.charge(n < 31 ? 'fail' : 'ok')),
    'Most calls of circuit bank fail': ({ office }) => times(5, () => office.charge('fail')),
    'Queue printer is over half full': ({ office }) => void times(81, () => office.print()),
    'Most calls of queue mail fail': ({ office }) => times(5, () => office.mail('a')),
    'Queue mail is paused': (app) => app.get(ResilienceControl).pause('mail'),
  };

  it.each(Object.entries(troubles))('both say: %s', async (problem, cause) => {
    const app = await bootWatched();
    const health = async () => (await app.get(ResilienceHealthIndicator).check()).resilience;
    await eventually(async () => expect((await app.view()).headline).toBe('All clear'));
    await cause(app);
    try {
      await eventually(async () => {
        const view = await app.view();
        expect(view).toMatchObject({ headline: 'Degraded', problems: [problem] });
        expect(view.tone).toBe(view.rows.some(({ tone }) => tone === 'bad') ? 'bad' : 'warn');
        expect(await health()).toMatchObject({ status: 'degraded', problems: [problem] });
      });
    } finally {
      app.office.printerMayGoOn.resolve();
    }
  });

  it.each(['circuit bank', 'queue mail'])('both go by the last ten calls of %s', async (policy) => {
    const app = await bootWatched();
    const call = (fails: boolean) => {
      app.office.mailError = fails ? 'Away' : undefined;
      return policy === 'queue mail'
        ? app.office.mail('a')
        : app.office.charge(fails ? 'fail' : 'ok');
    };
    const play = async (count: number, fails: boolean) => {
      await times(count, () => call(fails));
      await eventually(async () =>
        expect(await app.get(QueueRegistry).get('mail').stats()).toMatchObject({
          depth: 0,
          running: 0,
        }),
      );
    };
    const health = async () => (await app.get(ResilienceHealthIndicator).check()).resilience;
    const problems = [`Some calls of ${policy} fail`];
    // All at once, they could stall a busy machine's event loop, which is a problem of its own.
    for (let batch = 0; batch < 20; batch++) await play(50, false).then(() => sleep(1));
    await play(4, true);
    expect(await app.view()).toMatchObject({ headline: 'Degraded', problems });
    expect(await health()).toMatchObject({ status: 'degraded', problems });
    await play(10, false);
    expect((await app.view()).headline).toBe('All clear');
  });
});

describe('an upstream', () => {
  async function boot(dashboard = undefined) {
    const replicas = [await startReplica(), await startReplica()];
    const url = replicas.map((replica) => `${replica.url}/token-7`);
    const circuit = { critical: true, consecutiveFailures: 2, resetTimeout: '1m' };
    const stock = { url, circuit, balance: 'in-order' as const, retry: { backoff: 0 } };
    const app = await bootWatched(dashboard, { resilience: { upstreams: { stock } } });
    const call = async (count: number) => {
      while (count--) await times(1, () => app.get(UpstreamRegistry).get('stock').json('/'));
    };
    const health = async () => (await app.get(ResilienceHealthIndicator).check()).resilience;
    return { app, replicas, call, health };
  }

  it('is degraded with one URL out, and fails readiness only with all', async () => {
    const { app, replicas, call, health } = await boot();
    const shown = replicas.map(({ url }) => expect.stringMatching(`^${url}/~[\\w-]{6}$`));
    replicas[0].answer = answer(500);
    await call(4);
    const problems = ['A URL of upstream stock is out of service'];
    const view = await app.view();
    expect(view).toMatchObject({ headline: 'Degraded', tone: 'warn', problems });
    expect(view.panel('Upstreams').rows).toMatchObject([
      {
        tone: 'bad',
        notes: [shown[0], 'Its circuit is open.'],
        cells: expect.arrayContaining(['open', '100%']),
      },
      { tone: 'ok', notes: [shown[1]], cells: expect.arrayContaining(['healthy', '0%']) },
    ]);
    expect(await health()).toMatchObject({
      status: 'degraded',
      problems,
      upstreams: {
        stock: [
          { origin: replicas[0].url, state: 'open' },
          { origin: replicas[1].url, state: 'healthy' },
        ],
      },
    });

    replicas[1].answer = answer(500);
    await call(4);
    const allOut = ['Upstream stock has no URL in service'];
    expect(await app.view()).toMatchObject({ headline: 'Not ready', problems: allOut });
    expect(await health()).toMatchObject({ status: 'down', problems: allOut });
  });

  it('is not all clear while it refuses, and shows the public no URL', async () => {
    const { app, replicas, call } = await boot({ public: true });
    await call(1);
    replicas[0].answer = answer(503);
    await call(1);
    const { problems, panel, text } = await app.view();
    expect(problems).toEqual(['Upstream stock refuses some calls']);
    expect(panel('Upstreams').rows.map(({ tone, cells }) => [tone, cells.at(-1)])).toEqual([
      ['warn', '1'],
      ['ok', '0'],
    ]);
    expect(text).not.toMatch(/token-7|127\.0\.0\.1/);
  });
});

it('lists every policy from the start, with its settings', async () => {
  const { row } = await (await bootWatched()).view();
  expect(row('rateLimits/search')).toMatchObject({
    tone: 'ok',
    cells: ['search', '2/1h', '0', '0', '0'],
  });
  expect(row('rateLimits/search').settings).toContain('algorithm sliding-window');
  expect(row('circuits/bank').settings).toContain('timeout 200 ms');
  expect(row('queues/printer').settings).toContain('maxWait 1 min');
  expect(row('retries/payment-retries').settings).toContain('attempts 2');
});

it('gives exact totals, and calls no timeout a refusal', async () => {
  const app = await bootWatched();
  await app.office.charge('hang').catch(() => undefined);
  const timedOut = await app.view();
  expect(timedOut.row('circuits/bank').notes).toContain('Calls that timed out: 1.');
  expect(timedOut.row('circuits/bank').cells.at(-1)).toBe('0');
  expect(timedOut.problems.join()).not.toMatch(/refus/i);

  await app.get(CircuitRegistry).get('bank').forceOpen();
  await times(6641, () => app.office.charge('ok'));
  expect((await app.view()).row('circuits/bank').cells.at(-1)).toBe('6,641');
});

it('says why a circuit opened, when it will probe, and that it awaits a call', async () => {
  const resilience = { circuits: { payments: { resetTimeout: '1s' } } };
  const app = await bootWatched(undefined, { resilience });
  const note = async () => (await app.view()).row('circuits/payments').notes[0];
  await app.request('POST', '/payments?fail');
  expect(await note()).toMatch(
    /^It opened because too many calls failed in a row\. It (will probe in \d s|awaits)/,
  );
  await eventually(async () => expect(await note()).toContain('It awaits a call'));
  await app.request('POST', '/payments');
  expect((await app.view()).row('circuits/payments').tone).toBe('ok');
});

it('marks a queue that has just shed calls, though it is empty', async () => {
  const app = await bootWatched();
  await fillQueue(app.get(Shop))();
  const { tone, cells } = (await app.view()).row('queues/exports');
  expect([tone, cells[1]]).toEqual(['warn', '0 of 2']);
});

it('puts the worst first, and stays small with a thousand circuits', async () => {
  const circuits = Object.fromEntries(Array.from({ length: 1000 }, (_, n) => [`c${n}`, {}]));
  const app = await bootWatched({ public: true }, { resilience: { circuits } });
  await app.get(CircuitRegistry).get('database').forceOpen();
  const { headline, problems, panel, text } = await app.view();
  expect([headline, problems[0]]).toEqual(['Not ready', 'Circuit database is open']);
  expect(panel('Circuits').rows[0].cells.slice(0, 2)).toEqual(['database', 'open']);
  expect(panel('Circuits').hidden).toBe(953);
  expect(text.length).toBeLessThan(30_000);
  expect((await app.view('?all')).panel('Circuits').rows).toHaveLength(1003);
});

it('shows a public page no client, operator, job id or error text', async () => {
  const secrets = ['127.0.0.1', 'user-7', '203.0.113.9', 'on-call', 'a reason', 'mail server'];
  for (const isPublic of [true, false]) {
    const app = await bootWatched(isPublic ? { public: true } : undefined);
    await statusesOf(app, 3, 'GET', '/search');
    await app.request('GET', '/account', { headers: { 'x-user': 'user-7' } });
    await app
      .get(ResilienceControl)
      .ban({ address: '203.0.113.9' }, { by: 'on-call', reason: 'a reason' });
    const { jobId } = (await app.office.mail('a')) as any;
    await eventually(async () =>
      expect((await app.view()).panel('Failed jobs').rows).toHaveLength(1),
    );
    const { text } = await app.view();
    const all = [...secrets, jobId, 'question'];
    expect(all.filter((secret) => text.includes(secret))).toEqual(isPublic ? [] : all);
  }
});

it('offers to ban a user as a user, and an anonymous client by its address', async () => {
  const app = await bootWatched();
  for (const headers of [{ 'x-user': 'u-1' }, { 'x-user': '10.0.0.5' }, {}]) {
    await app.request('GET', '/account', { headers });
  }
  const { rows } = (await app.view()).panel('Most refused clients');
  expect(rows.map(({ actions }) => actions.map(({ request }) => request))).toEqual([
    [{ action: 'ban', user: 'u-1' }],
    [{ action: 'ban', user: '10.0.0.5' }],
    [{ action: 'ban', address: '127.0.0.1' }],
  ]);
});

it('gives settings by their public names, with units, and only where they apply', async () => {
  const resilience: any = {
    rateLimits: {
      monthly: { limit: () => 5, window: { calendar: 'month', timeZone: 'Europe/Paris' } },
      paced: { limit: '1000', window: 1000, wait: 2500, block: ' 1 minute', shadow: 'TRUE' },
    },
    queues: { tenants: { key: () => 'a', concurrency: () => 2, timeout: 500, keep: '2d' } },
    circuits: { slow: { timeout: false, slowCall: { after: 800, thresholdPercentage: '40' } } },
    retries: { eager: { backoff: { min: 0, max: '5s' }, budget: false } },
  };
  const app = await bootWatched(undefined, { resilience });
  await app.get(ResilienceControl).override({ queues: { printer: { maxWait: 90_000 } } });
  const { row } = await app.view();
  const expected = {
    'rateLimits/monthly':
      'algorithm fixed-window, limit (function), window.calendar month, window.timeZone Europe/Paris',
    'rateLimits/paced':
      'algorithm sliding-window, limit 1,000, window 1 s, wait 2.5 s, block 1 min, shadow',
    'queues/tenants':
      'concurrency (function), maxDepth 1,000, key (function), timeout 500 ms, keep 2 d',
    'queues/mail': 'concurrency 8, maxDepth 1,000, durable off',
    'queues/printer': 'concurrency 1, maxDepth 100, maxWait 1.5 min',
    'circuits/slow': expect.stringMatching(
      /^timeout off, errorThresholdPercentage 50%, .*slowCall.after 800 ms, slowCall.thresholdPercentage 40%$/,
    ),
    'retries/eager': 'attempts 3, backoff.min 0 ms, backoff.max 5 s, budget off',
  };
  const shown = Object.keys(expected).map((key) => [key, row(key).settings]);
  expect(Object.fromEntries(shown)).toEqual(expected);
});

it('tells what each change was, in the timeline and the log', async () => {
  const logged: string[] = [];
  const write = ({ event, message }) => event === 'control' && logged.push(message);
  const appOptions = { logger: { log: write, warn: write, error: write } };
  const app = await bootWatched(undefined, { appOptions });
  const control = app.get(ResilienceControl);
  const changes = {
    rateLimits: { products: { limit: 5000 } },
    queues: { mail: { timeout: 1500 } },
  };
  const { id } = await control.override(changes, { for: '30m', by: 'on-call', reason: 'Sale' });
  await control.revert(id, { by: 'on-call' });
  await control.override({ circuits: { bank: { timeout: '2s' } } }, { for: '20ms' });
  await eventually(() => expect(logged).toHaveLength(4));
  const both = 'rate limit products (limit 5,000) and queue mail (timeout 1.5 s)';
  expect(logged.map((line) => line.replace(/after .*s,/, 'after a moment,'))).toEqual([
    `Overrode ${both} for 30 min, by on-call: Sale`,
    `Reverted the override of ${both} after a moment, by on-call`,
    'Overrode circuit bank (timeout 2 s) for 20 ms',
    'The override of circuit bank (timeout 2 s) lapsed after 20 ms',
  ]);
  const { rows } = (await app.view()).panel('Timeline');
  expect(rows.map(({ cells }) => cells[1]).reverse()).toEqual(logged);
});

it('lists every failed job, or says that there are more', async () => {
  const app = await bootWatched();
  const failedJobs = async (query = '') => (await app.view(query)).panel('Failed jobs');
  await times(11, () => app.office.mail('a'));
  await eventually(async () => expect((await failedJobs('?all')).rows).toHaveLength(11));
  expect([(await failedJobs()).isCut, (await failedJobs('?all')).notice]).toEqual([
    true,
    undefined,
  ]);
  await times(200, () => app.office.mail('a'));
  await eventually(async () =>
    expect((await failedJobs('?all')).notice).toContain('Only the newest 200 of each queue'),
  );
});

describe('an action', () => {
  it('is logged with who did it', async () => {
    const entries: any[] = [];
    const write = (entry) => entries.push(entry);
    const appOptions = { logger: { log: write, warn: write, error: write } };
    const pause = { action: 'pause', target: 'mail', reason: 'A test' };
    const byDefault = await bootWatched(undefined, { appOptions });
    await byDefault.act(pause);
    await byDefault.act({ ...pause, action: 'resume', by: 'another' }, { 'x-user': 'u-1' });
    const operator = ({ headers }) => headers['x-team'];
    const named = await bootWatched({ guard: basicGuard, actions: true, operator }, { appOptions });
    await named.act(pause, { 'x-team': 'payments' });
    expect(entries.filter(({ event }) => event === 'control')).toMatchObject([
      { action: 'pause', target: 'mail', by: 'on-call (127.0.0.1)', reason: 'A test' },
      { action: 'resume', by: 'u-1 (127.0.0.1)' },
      { by: 'payments' },
    ]);
  });

  it.each([
    [[], 'action'],
    [{ action: 'drop-all' }, 'action must be one of'],
    [{ action: 'pause', target: 'nothing' }, 'nothing'],
    [{ action: 'override', kind: 'rateLimits', target: 'search', limit: 'many' }, 'limit must be'],
    [{ action: 'override', kind: 'rateLimits', target: 'search', key: 'user' }, 'key'],
    [{ action: 'ban', address: '0.0.0.0/0' }, 'everybody'],
    [{ action: 'ban' }, 'address'],
    [{ action: 'ban', user: 'u-1', for: '30' }, 'for needs a unit'],
    [{ action: 'override', kind: 'queues', target: 'mail', timeout: '30' }, 'timeout needs a unit'],
    [{ action: 'unban', user: 'u-1' }, 'user u-1 is not banned'],
    [{ action: 'retry-job', target: 'mail', jobId: '9' }, 'no failed job'],
  ])('%j is refused with its cause', async (action, cause) => {
    const { status, body } = await (await bootWatched()).act(action);
    expect([status, body.refused]).toEqual([400, expect.stringContaining(cause)]);
  });
});

describe('a fleet', () => {
  let thaw: (() => void) | undefined;
  afterEach(() => thaw?.());

  it('shows the same totals from any instance, and the one that has gone silent', async () => {
    const { apps, proxy } = await bootFleet();
    for (const app of apps) await statusesOf(app, 4, 'GET', '/search');
    await apps[1].request('POST', '/payments?fail');
    for (const app of apps) {
      await eventually(async () => {
        const { row, panel, problems } = await app.view();
        expect(row('rateLimits/search').cells.at(-1)).toBe('10');
        expect(row('circuits/payments').cells[1]).toBe('open on 1 of 3');
        expect(problems).toContain('Circuit payments is open (on 1 of 3)');
        expect(panel('Most refused clients').rows[0].cells).toEqual([
          '127.0.0.1',
          'address',
          'search',
          '10',
        ]);
      });
    }

    await apps[1].close();
    await proxy.stop();
    await eventually(async () => {
      const { panel, problems, tone } = await apps[0].view();
      expect(panel('Instances').rows.map(({ cells }) => cells[1])).toEqual(['silent', 'ready']);
      expect([tone, problems[0]]).toEqual(['bad', 'No answer from 1 instance']);
    });
  });

  it('is not all clear while an instance gives no figures', async () => {
    const { apps } = await bootFleet();
    // As an instance of another release does, it hears the question and has no answer.
    jest
      .spyOn(apps[1].get(Runtime).environment.service(Fleet) as any, 'respond')
      .mockReturnValue(undefined);
    await eventually(async () =>
      expect((await apps[0].view()).problems).toEqual(['No figures from 1 instance']),
    );
  });

  it('runs a failed job again on the instance that has it', async () => {
    const { apps } = await bootFleet();
    await apps[1].office.mail('a');
    const [job] = await eventually(async () => {
      const { rows } = (await apps[0].view()).panel('Failed jobs');
      expect(rows).toMatchObject([{ notes: ['Error: The mail server is away'] }]);
      return rows;
    });
    apps[1].office.mailError = undefined;
    expect((await apps[0].act(job.actions[0].request)).status).toBe(200);
    await eventually(() => expect(apps[1].office.mailed).toEqual(['a']));
    expect((await apps[0].view()).panel('Timeline').rows[0].cells[1]).toMatch(
      /^Retried the job .* of mail, by on-call/,
    );
  });

  it.each([
    ['has', undefined],
    ['lacks', {}],
  ])('shows failed durable jobs from an instance that %s their queue', async (_name, first) => {
    let isBroken = true;
    const done = [];
    @Injectable()
    class Invoices {
      @Backpressure({ name: 'invoices', durable: true, respond: 'accepted' })
      async render(id: number) {
        if (isBroken) throw new TypeError('No template');
        done.push(id);
      }
    }
    const { apps } = await bootFleet({ providers: [Invoices] }, first);
    await times(9, (id) => apps[1].get(Invoices).render(id));
    const [job] = await eventually(async () => {
      const { panel, row, tone } = await apps[0].view();
      expect([tone, row('queues/invoices').cells[5]]).toEqual(['bad', '100%']);
      expect(panel('Failed jobs').rows.map(({ notes }) => notes[0])).toEqual(
        Array(9).fill('TypeError: No template'),
      );
      return panel('Failed jobs').rows;
    });
    isBroken = false;
    expect((await apps[0].act(job.actions[0].request)).status).toBe(200);
    await eventually(() => expect(done).toHaveLength(1));
  });

  it('asks nothing while nobody watches, and once for many who do', async () => {
    const { apps, redis } = await bootFleet();
    const client = new Redis(redis.url);
    const published = async () =>
      Number(/publish:calls=(\d+)/.exec(await client.info('commandstats'))[1]);
    try {
      const atFirst = await published();
      await sleep(2100);
      expect(await published()).toBe(atFirst);
      await times(30, () => apps[0].view());
      // A question and its two replies, for each reading.
      expect((await published()) - atFirst).toBeLessThanOrEqual(3 * 10);
    } finally {
      client.disconnect();
    }
  });

  it('counts a durable queue once, and marks it frozen while Redis is down', async () => {
    @Injectable()
    class Invoices {
      @Backpressure({
        name: 'invoices',
        durable: true,
        respond: 'accepted',
        worker: false,
        maxDepth: 50,
      })
      async render() {}
    }
    const { apps, redis } = await bootFleet({ providers: [Invoices] });
    await times(7, () => apps[1].get(Invoices).render());
    await eventually(async () =>
      expect((await apps[0].view()).row('queues/invoices').cells[1]).toBe('7 of 50'),
    );

    redis.freeze();
    thaw = () => redis.thaw();
    await eventually(async () => {
      const { row, scope, problems } = await apps[0].view();
      expect(scope).toBe('This instance alone');
      expect(problems).toContain('Store redis is down');
      expect(row('queues/invoices').notes.join()).toContain('Frozen');
    }, 20_000);
    expect((await apps[0].act({ action: 'pause', target: 'mail' })).status).toBe(503);
    redis.thaw();
  });
});
