import { Background } from '../../libs/resilience/src/core/calls/background.js';
import { Call } from '../../libs/resilience/src/core/calls/call.js';
import { Environment } from '../../libs/resilience/src/core/environment.js';
import { parseOptions } from '../../libs/resilience/src/core/option-schemas.js';
import { queueSchema } from '../../libs/resilience/src/policies/backpressure/backpressure.settings.js';
import { ManualClock } from '../../libs/resilience/src/testing/manual-clock.js';
import { MemoryQueue } from '../../libs/resilience/src/jobs/memory-queue.js';
import { QueuePolicy } from '../../libs/resilience/src/jobs/queue-policy.js';

/** A seeded stand-in for `Math.random` (the Park-Miller generator). */
export function seededRandom(seed: number): () => number {
  let state = seed * 7919;
  return () => (state = (state * 48271) % 2147483647) / 2147483647;
}

export function exponential(mean: number, random: () => number): number {
  return -mean * Math.log(random());
}

export function percentile(values: number[], share: number): number {
  return values.toSorted((a, b) => a - b)[Math.floor(share * (values.length - 1))];
}

/** An in-process queue in simulated time, with no Nest around it. */
export function simulatedQueue(options: Record<string, unknown>, work: (call: Call) => any) {
  const clock = new ManualClock();
  const context = new Environment(clock);
  const { events } = context;
  const identity = { name: 'work', publicName: 'work', generated: false, place: 'work' };
  const settings = parseOptions(queueSchema, options, 'work');
  const queue = new MemoryQueue(identity, settings, context);
  const policy = new QueuePolicy(identity, settings, queue, context);
  const method: any = { name: 'Service.work', isRoute: false, singleton: () => ({}) };
  const run = async (call: Call) => work(call);
  /** Puts one more method on the queue. */
  const protect = (details: object = {}) => {
    const stage = policy.stage({}, { ...method, ...details });
    stage.attach(run);
    return (call: Call) => stage.run(call, run);
  };
  const invoke = protect();
  return {
    clock,
    events,
    queue,
    invoke,
    protect,
    call: (...args: unknown[]) => invoke(new Call({}, args)),
    /** A call from an event's handler. */
    emit: (...args: unknown[]) =>
      invoke(Object.assign(new Call({}, args), { background: new Background('event') })),
    policy,
    update: (changes) =>
      policy.update(parseOptions(queueSchema, { ...options, ...changes }, 'work')),
    enqueue: (...args: unknown[]) => policy.enqueue(args),
    pause: (ms: number) => new Promise<void>((resolve) => clock.setTimer(resolve, ms)),
    /** Calls `arrive` at random moments, at a mean rate, whatever becomes of the calls. */
    offer(perSecond: number, forMs: number, arrive: () => void, seed = 1) {
      const random = seededRandom(seed);
      const until = clock.now() + forMs;
      const next = () =>
        clock.setTimer(
          () => {
            if (clock.now() > until) return;
            arrive();
            next();
          },
          exponential(1000 / perSecond, random),
        );
      next();
    },
  };
}
