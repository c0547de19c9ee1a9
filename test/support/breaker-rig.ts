import { Call, type Invoke, type ValueSink } from '../../libs/resilience/src/core/call.js';
import type { Cancellation } from '../../libs/resilience/src/core/cancellation.js';
import { ResilienceEvents } from '../../libs/resilience/src/core/events.js';
import { ManualClock } from '../../libs/resilience/src/testing/manual-clock.js';
import type { ProtectedMethod } from '../../libs/resilience/src/core/policy.js';
import { CircuitRegistry } from '../../libs/resilience/src/policies/circuit-breaker/circuit-registry.js';
import { Circuits } from '../../libs/resilience/src/policies/circuit-breaker/circuits.js';
import { Retries } from '../../libs/resilience/src/policies/retry/retries.js';
import { deferred } from './wait.js';

const identity = { name: 'dep', publicName: 'dep', generated: false, place: 'Client.call' };
const method = { name: 'Client.call', owner: class Client {}, signalIndex: 0 } as ProtectedMethod;

export const boom = () => Promise.reject(new Error('boom'));
export const fine = () => Promise.resolve('fine');

/** What a call came to: its value, a refusal's code, or an error's message. */
export const outcomeOf = (call: Promise<unknown>) =>
  call.catch((error) => error?.code ?? error?.message ?? error);

interface CallParts {
  key?: unknown;
  cancellation?: Cancellation;
  sink?: ValueSink;
}

/** A breaker, a retry or both on a manual clock, with no Nest. Each call brings its own method. */
export function rig(options: { breaker?: object; retry?: object }) {
  const clock = new ManualClock();
  const events = new ResilienceEvents();
  const seen: any[] = [];
  events.subscribe((event) => seen.push(event));
  const context = { clock, events, lifecycle: { phase: 'serving' as const }, redis: undefined };
  const circuits = new Circuits(context);
  const retries = new Retries(context);

  let invoke: Invoke = (call) => (call.args[1] as Invoke)(call);
  const breaker = options.breaker && circuits.define(identity, { ...options.breaker });
  if (breaker) invoke = circuits.protect(breaker, {}, method, invoke, !!options.retry);
  if (options.retry) {
    const retry = retries.define(identity, { ...options.retry });
    invoke = retries.protect(retry, {}, method, invoke, breaker?.isFailure);
    if (breaker) invoke = circuits.refuseWhileOpen(breaker, {}, method, invoke);
  }

  const call = (work: Invoke, { key, cancellation, sink }: CallParts = {}) =>
    outcomeOf(invoke(new Call({}, [key, work], cancellation, sink)));

  return {
    clock,
    retries,
    invoke,
    call,
    circuit: (key?: string) => new CircuitRegistry(circuits).get('dep', key),
    events: (type: string) => seen.filter((event) => event.type === type),
    async repeat(times: number, work: Invoke, parts?: CallParts) {
      const outcomes = [];
      for (let i = 0; i < times; i++) outcomes.push(await call(work, parts));
      return outcomes;
    },
    /** Starts a call that the test ends by hand. `inner` is unset if it never reached the method. */
    hold(parts?: CallParts) {
      const work = deferred<unknown>();
      let inner: Call | undefined;
      const outcome = call((reached) => ((inner = reached), work.promise), parts);
      return {
        inner,
        outcome,
        succeed: () => (work.resolve('fine'), outcome),
        fail: (error: unknown = new Error('boom')) => (work.reject(error), outcome),
      };
    },
  };
}
