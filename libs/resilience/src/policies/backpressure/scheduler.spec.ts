import { describe, expect, it } from '@jest/globals';
import fc from 'fast-check';
import { simulatedQueue } from '../../../../../test/support/simulation.js';
import { hang } from '../../../../../test/support/wait.js';
import { Background } from '../../core/calls/background.js';
import { Call } from '../../core/calls/call.js';
import { CircuitOpenError } from '../../core/errors.js';

const codeOf = (call: Promise<unknown>) => call.catch((error) => error.code);

describe('a call that nobody could be told about', () => {
  it('waits past maxDepth and maxWait, up to 10,000', async () => {
    const rig = simulatedQueue({ concurrency: 1, maxDepth: 0, maxWait: 5 }, hang);
    for (let n = 0; n <= 10_000; n++) void rig.emit();
    await rig.clock.advance('1h');
    expect(await codeOf(rig.emit())).toBe('queue_full');
    expect(await codeOf(rig.call())).toBe('queue_full');
    expect(rig.policy.stats()).toMatchObject({ depth: 10_000, expired: 0 });
  });

  it('is refused if it is a scheduled tick under maxDepth 0, but not if made inside one', async () => {
    const rig = simulatedQueue({ concurrency: 1, maxDepth: 0 }, hang);
    const scheduled: any = { name: 'Cron.tick', unattended: { origin: 'schedule' } };
    const tick = rig.protect(scheduled);
    const call = () => Object.assign(new Call({}, []), { background: new Background('schedule') });
    void tick(call());
    expect(await codeOf(tick(call()))).toBe('queue_full');
    void rig.invoke(call());
    expect(rig.policy.stats()).toMatchObject({ running: 1, depth: 1, refused: 1 });
  });

  it('gives way to nobody, and keeps no higher priority out', async () => {
    const priority = (level) => level;
    const rig = simulatedQueue({ concurrency: 1, maxDepth: 1, priority }, () => rig.pause(10));
    const calls = [rig.emit('low'), rig.emit('low'), rig.call('high'), rig.call('high')].map(
      codeOf,
    );
    await rig.clock.advance('1s');
    expect(await Promise.all(calls)).toEqual([undefined, undefined, undefined, 'queue_full']);
  });
});

describe('a nested call', () => {
  const { tree } = fc.letrec((tie) => ({
    tree: fc.record({
      awaited: fc.boolean(),
      workMs: fc.nat(20),
      fails: fc.boolean(),
      inner: fc.oneof({ maxDepth: 3 }, fc.constant([]), fc.array(tie('tree'), { maxLength: 3 })),
    }),
  }));

  it('never deadlocks, leaks a slot or passes the limit, awaited or not', async () => {
    const roots = fc.array(tree, { minLength: 1, maxLength: 5 });
    const property = fc.asyncProperty(
      fc.integer({ min: 1, max: 3 }),
      roots,
      async (concurrency, plans) => {
        let [made, ended, working, mostWorking] = [0, 0, 0, 0];
        const methods = [];
        const start = (plan, outer?: Call) => {
          const depth = outer ? (outer.args[1] as number) + 1 : 0;
          made++;
          const call = Object.assign(new Call({}, [plan, depth]), { holds: outer?.holds });
          return codeOf((methods[depth] ??= rig.protect())(call)).then(() => ended++);
        };
        const rig = simulatedQueue({ concurrency }, async (call) => {
          const plan: any = call.args[0];
          mostWorking = Math.max(mostWorking, ++working);
          await rig.pause(plan.workMs);
          working--;
          const inner = plan.inner.map((next) => start(next, call));
          await Promise.all(inner.filter((_, index) => plan.inner[index].awaited));
          if (plan.fails) throw new Error('failed');
        });
        for (const plan of plans) void start(plan);
        for (let turn = 0; turn < 200 && ended < made; turn++) await rig.clock.advance(40);

        const { completed, failed, ...rest } = rig.policy.stats();
        expect([ended, completed + failed]).toEqual([made, made]);
        expect(mostWorking).toBeLessThanOrEqual(concurrency);
        expect(rest).toMatchObject({ running: 0, depth: 0 });
        expect(rig.queue.busy).toBe(false);
      },
    );
    await fc.assert(property, { seed: 7, numRuns: 150 });
  });

  it('that awaits itself in an event is refused after 10 s, though no other wait has a limit', async () => {
    const rig = simulatedQueue({ concurrency: 1, maxWait: false }, (outer) => {
      const inner = new Call({}, []);
      inner.inherit(outer);
      return rig.invoke(inner);
    });
    const outcome = codeOf(rig.emit());
    await rig.clock.advance('10s');
    expect(await outcome).toBe('queue_timeout');
  });

  it('that starts the next and ends does not keep the slot from others', async () => {
    let rounds = 0;
    const rig = simulatedQueue({ concurrency: 1 }, async (call) => {
      if (call.args[0] === 'other') return rounds;
      await rig.pause(10);
      if (++rounds < 20) void rig.invoke(Object.assign(new Call({}, []), { holds: call.holds }));
    });
    void rig.call();
    const other = rig.call('other');
    await rig.clock.advance('1s');
    expect(await other).toBe(1);
  });
});

describe('keys', () => {
  const key = (tenant) => tenant;

  it('each have their own slots, waiters and limit', async () => {
    const plans = { free: 1, pro: '3', none: 0 };
    const concurrency = async (tenant) => plans[tenant];
    const rig = simulatedQueue({ key, concurrency, maxDepth: 1 }, hang);
    for (const tenant of ['free', 'free', 'pro', 'pro', 'pro']) void rig.call(tenant);
    expect(await codeOf(rig.call('free'))).toBe('queue_full');
    expect(await codeOf(rig.call('none'))).toBe('queue_full');
    expect(rig.policy.stats()).toMatchObject({ running: 4, depth: 1, keys: 2 });
    plans.free = 3;
    void rig.call('free');
    await rig.clock.advance(0);
    expect(rig.policy.stats()).toMatchObject({ running: 6, depth: 0 });
  });

  it('leave nothing behind, however their calls end', async () => {
    const rig = simulatedQueue({ key, concurrency: 1, maxDepth: 1, maxWait: 5 }, () =>
      rig.pause(9),
    );
    const calls = Array.from({ length: 900 }, (_, n) => codeOf(rig.call(n % 300)));
    await rig.clock.advance('1s');
    await Promise.all(calls);
    expect(rig.policy.stats()).toMatchObject({
      keys: 0,
      completed: 300,
      expired: 300,
      refused: 300,
    });
  });
});

describe('while it runs', () => {
  it('takes new limits, and keeps its waiters', async () => {
    const rig = simulatedQueue({ concurrency: 1 }, hang);
    const calls = [1, 2, 3, 4].map(() => codeOf(rig.call()));
    rig.update({ concurrency: 2, maxDepth: 1, timeout: 50, maxWait: 100 });
    expect(await codeOf(rig.call())).toBe('queue_full');
    expect(rig.policy.stats()).toMatchObject({ running: 2, depth: 2, concurrency: 2 });
    await rig.clock.advance(100);
    expect(await Promise.all(calls.slice(1))).toEqual([
      'timeout',
      'queue_timeout',
      'queue_timeout',
    ]);
  });

  it('can be paused, shows that it is stuck, and holds no shutdown up', async () => {
    const rig = simulatedQueue({}, () => 'done');
    rig.policy.pause();
    const call = rig.call();
    await rig.clock.advance('3s');
    expect(rig.policy.stats()).toMatchObject({ paused: true, running: 0, stalledMs: 3000 });
    rig.policy.resume();
    expect(await call).toBe('done');
    expect(rig.policy.stats()).toMatchObject({ paused: false, stalledMs: 0 });
    rig.policy.pause();
    const late = codeOf(rig.call());
    rig.queue.drain();
    expect(await late).toBe('shutting_down');
  });
});

describe('a job that meets an open circuit', () => {
  async function runsOf(hasBegun: boolean) {
    const runs = [];
    const rig = simulatedQueue({}, (call) => {
      if (hasBegun) call.markRun();
      if (runs.push(rig.clock.now()) < 15) throw new CircuitOpenError('db', 1000);
    });
    const { jobId } = await rig.enqueue();
    // Each run begins a turn of the event loop after its timer.
    for (let second = 0; second < 20; second++) {
      await rig.clock.advance('1s');
      await rig.clock.advance(0);
    }
    return { ...(await rig.queue.job(jobId)), pauses: runs.slice(1).map((at, n) => at - runs[n]) };
  }

  it('after its method began is not run again', async () => {
    expect(await runsOf(true)).toMatchObject({
      state: 'failed',
      error: { code: 'circuit_open' },
      pauses: [],
    });
  });

  it('before its method began waits for as long as it takes', async () => {
    expect(await runsOf(false)).toMatchObject({ state: 'completed', pauses: Array(14).fill(1000) });
  });
});

it('tells a trace how long its call waited', async () => {
  const rig = simulatedQueue({ concurrency: 1 }, () => rig.pause(40));
  const waits = [];
  const trace: any = { waited: (...wait) => waits.push(wait) };
  for (let n = 0; n < 2; n++) void rig.invoke(Object.assign(new Call({}, []), { trace }));
  await rig.clock.advance('1s');
  expect(waits).toEqual([['work', 40]]);
});

it('names each job that is dropped at shutdown, or still runs then', async () => {
  const rig = simulatedQueue({ concurrency: 1 }, hang);
  const events = [];
  rig.events.subscribe((event) => event.type !== 'refusal' && events.push(event));
  const [running, waiting] = [await rig.enqueue(), await rig.enqueue()];
  await rig.queue.stopWork();
  expect(events).toMatchObject([
    { type: 'failure', error: { message: expect.stringContaining(running.jobId) } },
    { type: 'job', state: 'dropped', jobId: waiting.jobId, error: { code: 'shutting_down' } },
  ]);
});
