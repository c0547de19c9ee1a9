import { expect, it } from '@jest/globals';
import fc from 'fast-check';
import { simulatedQueue } from '../../../../../test/support/simulation.js';
import { deferred } from '../../../../../test/support/wait.js';
import { Call } from '../../core/calls/call.js';
import { CircuitOpenError } from '../../core/errors.js';
import { PRIORITIES } from '../../core/priority.js';

const shape = {
  concurrency: fc.integer({ min: 1, max: 3 }),
  maxDepth: fc.nat(5),
  overflow: fc.constantFrom('reject', 'drop-oldest', 'defer'),
};
const priority = fc.constantFrom(...PRIORITIES);
const total = (counts: object) => Object.values(counts).reduce((sum, count) => sum + count);

/** The rules of the manual, over plain arrays. */
class Reference {
  now = 0;
  running = [];
  waiting = [];
  started = [];
  outcomes = {};

  constructor(private readonly options) {}

  call(id: number, level: string) {
    const { concurrency, maxDepth, overflow } = this.options;
    const call = { id, rank: PRIORITIES.indexOf(level as any), arrivedAt: this.now };
    const room = overflow === 'defer' ? 2 * maxDepth : maxDepth;
    if (this.running.length === concurrency && this.waiting.length === room) {
      const lowest = Math.max(...this.waiting.map(({ rank }) => rank));
      const rivals = this.waiting.filter(({ rank }) => rank === lowest);
      if (overflow === 'drop-oldest' && lowest >= call.rank) this.leave(rivals[0].id, 'dropped');
      else if (lowest > call.rank) this.leave(rivals.at(-1).id, 'dropped');
      else return void (this.outcomes[id] = 'queue_full');
    }
    this.waiting.push(call);
    this.fill();
  }

  finish(id: number) {
    this.running = this.running.filter((call) => call.id !== id);
    this.outcomes[id] ??= 'done';
    this.fill();
  }

  leave(id: number, outcome: string) {
    if (this.waiting.some((call) => call.id === id)) this.outcomes[id] = outcome;
    this.waiting = this.waiting.filter((call) => call.id !== id);
  }

  wait(ms: number) {
    this.now += ms;
    for (const { id, arrivedAt } of this.waiting) {
      if (this.now - arrivedAt >= this.options.maxWait) this.leave(id, 'queue_timeout');
    }
    for (const { id, startedAt } of this.running) {
      if (this.now - startedAt >= this.options.timeout) this.outcomes[id] ??= 'timeout';
    }
  }

  private fill() {
    this.waiting.sort((a, b) => a.rank - b.rank || a.id - b.id);
    while (this.running.length < this.options.concurrency && this.waiting.length > 0) {
      const { id } = this.waiting.shift();
      this.running.push({ id, startedAt: this.now });
      this.started.push(id);
    }
  }
}

it('starts, refuses, drops and expires exactly the calls that a reference model does', async () => {
  const step = fc.oneof(
    { weight: 3, arbitrary: fc.record({ call: priority }) },
    fc.record({ finish: fc.nat() }),
    fc.record({ cancel: fc.nat() }),
    fc.record({ wait: fc.nat(12) }),
  );
  const steps = fc.array(step, { maxLength: 60, size: 'max' });
  const property = fc.asyncProperty(fc.record(shape), steps, async (limits, script) => {
    const options = { ...limits, maxWait: 20, timeout: 15 };
    const model = new Reference(options);
    const [started, gates, tokens, outcomes] = [[], [], [], {}];
    const { invoke, clock, queue } = simulatedQueue(
      { ...options, priority: (_id, level) => level },
      ({ args: [id] }) => started.push(id) && gates[id as number].promise,
    );

    for (const next of script as any[]) {
      if ('call' in next) {
        const id = gates.push(deferred()) - 1;
        tokens.push(new Call({}, [id, next.call]));
        model.call(id, next.call);
        invoke(tokens[id]).then(
          () => (outcomes[id] = 'done'),
          (error) => (outcomes[id] = error.code),
        );
      } else if ('finish' in next && model.running.length > 0) {
        const { id } = model.running[next.finish % model.running.length];
        model.finish(id);
        gates[id].resolve();
      } else if ('cancel' in next && tokens.length > 0) {
        model.leave(next.cancel % tokens.length, 'cancelled');
        tokens[next.cancel % tokens.length].cancel({ code: 'cancelled' });
      }
      model.wait(next.wait ?? 0);
      await clock.advance(next.wait ?? 0);

      expect({ started, outcomes }).toEqual({ started: model.started, outcomes: model.outcomes });
      expect(queue.lastKnownStats()).toMatchObject({
        running: model.running.length,
        depth: Math.min(model.waiting.length, limits.maxDepth),
        deferred: Math.max(0, model.waiting.length - limits.maxDepth),
        oldestAgeMs: Math.max(0, ...model.waiting.map(({ arrivedAt }) => model.now - arrivedAt)),
      });
    }
  });
  await fc.assert(property, { seed: 5, numRuns: 150 });
});

it('gives every call and job one outcome and leaks no slot, whatever happens', async () => {
  const options = fc.record({
    ...shape,
    maxWait: fc.constantFrom(undefined, 300, false),
    timeout: fc.constantFrom(undefined, 100),
  });
  const arrival = fc.record({
    afterMs: fc.nat(60),
    isJob: fc.boolean(),
    priority,
    tenant: fc.nat(3),
    runMs: fc.nat(250),
    cancelAfterMs: fc.option(fc.nat(200)),
    ending: fc.constantFrom('value', 'value', 'error', 'refusal', 'abandon'),
  });
  const arrivals = fc.array(arrival, { maxLength: 60, size: 'max' });
  const closeAt = fc.option(fc.nat(2000), { freq: 2 });

  const property = fc.asyncProperty(options, arrivals, closeAt, async (limits, script, closeMs) => {
    let [working, mostWorking] = [0, 0];
    const runs = new Map();
    const placing = { priority: (plan) => plan.priority, fairBy: (plan) => plan.tenant };
    const rig = simulatedQueue({ ...limits, ...placing }, async (call) => {
      const plan: any = call.args[0];
      runs.set(plan, (runs.get(plan) ?? 0) + 1);
      if (plan.ending === 'refusal' && runs.get(plan) < 3) throw new CircuitOpenError('db', 1);
      mostWorking = Math.max(mostWorking, ++working);
      const work = rig.pause(plan.runMs).then(() => working--);
      if (plan.ending === 'abandon') call.abandon(work);
      else await work;
      if (plan.ending === 'error') throw new Error('failed');
    });
    const { clock, queue } = rig;
    let refusalEvents = 0;
    rig.events.ofType('refusal').subscribe(() => refusalEvents++);
    if (closeMs !== null) clock.setTimer(() => void queue.stopWork(), closeMs);

    const answers = new Map();
    const room = limits.overflow === 'defer' ? 2 * limits.maxDepth : limits.maxDepth;
    for (const plan of script.map((planned) => ({ ...planned }))) {
      await clock.advance(plan.afterMs);
      const call = new Call({}, [plan]);
      if (plan.cancelAfterMs !== null) clock.setTimer(() => call.cancel({}), plan.cancelAfterMs);
      const answer = plan.isJob ? rig.enqueue(plan) : rig.invoke(call);
      const note = (outcome) => answers.set(plan, outcome);
      answer.then(note, note);
      const { depth, deferred } = queue.lastKnownStats();
      expect(depth + deferred).toBeLessThanOrEqual(room + limits.concurrency);
    }
    // A job starts a turn of the event loop after it gets its slot.
    for (let turn = 0; turn < 100; turn++) await clock.advance('1s');

    expect(answers.size).toBe(script.length);
    for (const [plan, answer] of answers) {
      const state = answer?.jobId && (await queue.job(answer.jobId)).state;
      if (state) expect(['completed', 'failed', 'dropped', 'expired']).toContain(state);
      const turnedAway = /queue_|dropped|expired|shutting_down/.test(state ?? answer?.code);
      if (plan.isJob && plan.ending === 'refusal') continue;
      expect(runs.get(plan) ?? 0).toBeLessThanOrEqual(turnedAway ? 0 : 1);
    }
    const { refused, dropped, expired, timedOut } = queue.counts.totals;
    expect(total(queue.counts.totals)).toBe(script.length);
    expect(refusalEvents).toBe(refused + dropped + expired + timedOut);
    expect(mostWorking).toBeLessThanOrEqual(limits.concurrency);
    expect(queue.lastKnownStats()).toMatchObject({ running: 0, depth: 0, deferred: 0 });
    expect(queue.busy).toBe(false);
    await clock.advance('1h');
    expect(clock.pendingTimers).toBe(0);
  });
  await fc.assert(property, { seed: 6, numRuns: 200 });
});
