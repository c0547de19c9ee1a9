import { describe, expect, it } from '@jest/globals';
import { Policies, QueueRegistry } from 'nestjs-breakwater';
import { ManualClock, ResilienceTestingModule } from 'nestjs-breakwater/testing';
import { ADAPTERS } from '../../support/app.js';
import { useStores } from '../../support/stores.js';
import { eventually } from '../../support/wait.js';
import { instance, loginLimit } from './incident-app.js';

describe.each(useStores())('in $name', ({ options }) => {
  it('raises a limit and lowers it again, keeping the count', async () => {
    const app = await instance(options());
    const statuses = async (count) => {
      const all = [];
      while (all.length < count) all.push(await app.status('/login'));
      return all;
    };
    expect(await statuses(4)).toEqual([200, 200, 200, 429]);
    const { id } = await app.control.override(loginLimit('5'), { by: 'on-call', reason: 'Sale' });
    expect(await statuses(3)).toEqual([200, 200, 429]);
    const [listed] = await app.control.overrides();
    expect(listed).toMatchObject({ id, changes: loginLimit('5'), by: 'on-call', reason: 'Sale' });
    expect(listed.until - listed.at).toBe(3_600_000);

    await app.control.revert(id);
    expect([await app.limit(), await app.control.overrides()]).toEqual([3, []]);
    expect(app.events).toEqual([
      {
        type: 'control',
        action: 'override',
        target: 'login',
        by: 'on-call',
        reason: 'Sale',
        until: listed.until,
        durationMs: 3_600_000,
        changes: loginLimit('5'),
      },
      {
        type: 'control',
        action: 'revert',
        target: id,
        durationMs: expect.any(Number),
        changes: loginLimit('5'),
      },
    ]);
    await expect(app.control.revert(id)).rejects.toThrow('no override in force');
  });

  it('asks for the unit of a duration in text, and trims a user id', async () => {
    const { control, status } = await instance(options());
    await expect(control.ban({ user: 'u-1' }, { for: '30' })).rejects.toThrow(
      'for needs a unit, as in 30s, 30m, 30h or 30d',
    );
    await control.ban({ user: ' u-1\t' }, { for: 60_000 });
    expect(await status('/account', { headers: { 'x-user': 'u-1' } })).toBe(429);
    expect(await control.unban({ user: 'u-1 ' })).toBe(true);
    await expect(control.ban({ user: '  ' })).rejects.toThrow('user must have');
  });

  it('lets the later override win, and the earlier one return', async () => {
    const { control, limit } = await instance(options());
    await control.override(loginLimit(5));
    const { id } = await control.override(loginLimit(7));
    expect(await limit()).toBe(7);
    await control.revert(id);
    expect(await limit()).toBe(5);
  });

  it('refuses a bad change whole, with its cause', async () => {
    const { control, limit, events } = await instance(options());
    const cases: [object, string, object?][] = [
      [{ queues: { exports: { concurrency: -1 } } }, 'queues.exports: concurrency must be'],
      [{ queues: { exprots: { concurrency: 1 } } }, "none of the queues is named 'exprots'"],
      [{ queues: { exports: { durable: true } } }, 'durable cannot change while it runs'],
      [{ queues: { exports: { concurrency: () => 1 } } }, 'concurrency cannot change to'],
      [{ queues: { exports: { maxDepth: NaN } } }, 'maxDepth cannot change to NaN'],
      [{ queues: { exports: {} } }, 'changes no option'],
      [{ queue: {} }, 'queue is not an option'],
      [{}, 'for must be a duration', { for: 'soon' }],
      [{}, 'until is not an option', { until: 5 }],
    ];
    for (const [changes, cause, note] of cases) {
      await expect(control.override({ ...loginLimit(9), ...changes }, note)).rejects.toThrow(cause);
    }
    await expect(control.override({})).rejects.toThrow('names no policy');
    await expect(control.forceOpen('exports')).rejects.toThrow('none of the circuits');
    await expect(control.pause('payments')).rejects.toThrow('none of the queues');
    await expect(control.topRefused('payments')).rejects.toThrow('none of the rateLimits');
    expect([await limit(), await control.overrides(), events]).toEqual([3, [], []]);
  });

  it('holds a queue until it is resumed', async () => {
    const app = await instance(options());
    await app.control.pause('exports');
    const status = app.status('/export');
    const queue = app.get(QueueRegistry).get('exports');
    await eventually(async () =>
      expect(await queue.stats()).toMatchObject({ depth: 1, running: 0 }),
    );
    await app.control.resume('exports');
    expect(await status).toBe(200);
  });

  it('bounds the overrides, also when they come at once', async () => {
    const { control } = await instance(options());
    await Promise.allSettled(Array.from({ length: 120 }, () => control.override(loginLimit(9))));
    expect(await control.overrides()).toHaveLength(100);
    await expect(control.override(loginLimit(9))).rejects.toThrow('at most 100 overrides');
  });
});

describe.each(ADAPTERS)('a ban on %s', (adapter) => {
  it('shuts a range out of every route, and nobody else', async () => {
    const app = await instance({}, { adapter, prepare: undefined });
    await app.control.ban({ address: ' 127.0.1.77/24 ' }, { for: '10m' });
    const answer = await app.request('GET', '/open', { from: '127.0.1.2' });
    expect(answer.status).toBe(429);
    expect(Number(answer.headers['retry-after'])).toBeGreaterThan(500);
    expect(await app.status('/open', { from: '127.0.2.2' })).toBe(200);
    await expect(app.control.unban({ address: '127.0.1.2' })).rejects.toThrow(
      'part of 127.0.1.0/24',
    );
    const [ban] = await app.control.bans();
    expect(await app.control.unban(ban)).toBe(true);
    expect(await app.control.unban(ban)).toBe(false);
    expect(await app.status('/open', { from: '127.0.1.2' })).toBe(200);
  });
});

it('bans a user where a rule is keyed by user', async () => {
  const app = await instance();
  const as = (user) => ({ headers: { 'x-user': user } });
  await app.control.ban({ user: 42 });
  expect(await app.status('/account', as('42'))).toBe(429);
  expect(await app.status('/account', as('43'))).toBe(200);
  expect(await app.status('/open', as('42'))).toBe(200);
  expect(await app.control.bans()).toMatchObject([{ user: '42' }]);
});

it('refuses a ban on a proxy that is trusted by hop count, once it has been seen', async () => {
  const { control, status } = await instance({ trustProxy: 2 });
  const headers = { 'x-forwarded-for': '192.0.2.1, 203.0.113.7, 198.51.100.20' };
  await status('/login', { headers });
  for (const address of ['127.0.0.1', '198.51.100.0/24']) {
    await expect(control.ban({ address })).rejects.toThrow('covers a trusted proxy');
  }
  await control.ban({ address: '192.0.2.1' });
  await control.ban({ address: '203.0.113.7' });
  expect(await status('/open', { headers })).toBe(429);
});

it('refuses a ban that covers everybody, a trusted proxy or no client', async () => {
  const { control } = await instance({ trustProxy: ['198.51.100.16/28', 'uniquelocal'] });
  for (const address of ['0.0.0.0/0', '128.0.0.0/1', '::/0', '2000::/3', '::ffff:0:0/96']) {
    await expect(control.ban({ address })).rejects.toThrow('covers everybody');
  }
  for (const address of ['198.51.100.20', '198.51.0.0/16', '172.0.0.0/8', '::ffff:10.1.2.3']) {
    await expect(control.ban({ address })).rejects.toThrow('covers a trusted proxy');
  }
  for (const address of ['42', 'example.com', '203.0.113.0/33', '203.0.113', '']) {
    await expect(control.ban({ address })).rejects.toThrow('must be an IP address');
  }
  for (const client of [{}, '203.0.113.7', { address: '203.0.113.7', user: 'a' }]) {
    await expect(control.ban(client as never)).rejects.toThrow('either { address } or { user }');
  }
  await control.ban({ address: '198.51.100.32/28' });
  expect(await control.bans()).toHaveLength(1);
});

it('bounds the bans, and has room again after one is lifted', async () => {
  const { control } = await instance();
  for (let user = 0; user < 10_000; user++) await control.ban({ user });
  await expect(control.ban({ user: 'more' })).rejects.toThrow('at most 10000 bans');
  await control.ban({ user: 5 }, { for: '1d' });
  await control.unban({ user: 6 });
  await control.ban({ user: 'more' });
  expect(await control.history()).toHaveLength(200);
});

it('lapses by the manual clock', async () => {
  const clock = new ManualClock();
  const app = await instance({}, { imports: [ResilienceTestingModule.forRoot({ clock })] });
  await app.control.override(loginLimit(9));
  await app.control.ban({ address: '127.0.0.2' }, { for: '1m' });
  await app.control.ban({ address: '127.0.0.2' }, { for: '2h' });
  await clock.advance(3_599_999);
  expect(await app.limit()).toBe(9);
  await clock.advance(1);
  expect([await app.limit(), await app.status('/open', { from: '127.0.0.2' })]).toEqual([3, 429]);
  await clock.advance('1h');
  expect(await app.status('/open', { from: '127.0.0.2' })).toBe(200);
  const actions = ['override', 'ban', 'ban', 'lapse', 'lapse'];
  expect(app.events.map(({ action }) => action)).toEqual(actions);
  expect((await app.control.history()).map(({ action }) => action)).toEqual(actions.reverse());
});

it('overrides a circuit and a retry', async () => {
  const app = await instance();
  await app.control.override({
    circuits: { payments: { consecutiveFailures: 5 } },
    retries: { payments: { attempts: 1 } },
  });
  let runs = 0;
  const pay = app.get(Policies).wrap({ retry: 'payments', circuit: 'payments' }, async () => {
    throw new Error(`Run ${++runs} failed`);
  });
  for (let call = 0; call < 4; call++) await expect(pay()).rejects.toThrow('failed');
  expect([runs, app.circuit.state]).toEqual([4, 'closed']);
});
