import { Call, TimeLimit, type Next } from '../../libs/resilience/src/core/calls/call.js';
import { Cancellation } from '../../libs/resilience/src/core/cancellation.js';
import type { Clock } from '../../libs/resilience/src/core/clock.js';
import { Environment } from '../../libs/resilience/src/core/environment.js';
import { CallTimeoutError } from '../../libs/resilience/src/core/errors.js';
import { PolicyCatalogs } from '../../libs/resilience/src/core/policy-catalog.js';
import { circuitBreaker } from '../../libs/resilience/src/policies/circuit-breaker/circuit-breaker.kind.js';
import { retry } from '../../libs/resilience/src/policies/retry/retry.kind.js';
import { ManualClock } from '../../libs/resilience/src/testing/manual-clock.js';
import type { ProtectedMethod } from '../../libs/resilience/src/core/policy.js';
import { CircuitRegistry } from '../../libs/resilience/src/policies/circuit-breaker/circuit-registry.js';
import { deferred } from './wait.js';

export const boom = () => Promise.reject(new Error('boom'));
export const fine = () => Promise.resolve('fine');

/** What a call came to: its value, a refusal's code, or an error's message. */
export const outcomeOf = (call: Promise<unknown>) =>
  call.catch((error) => error?.code ?? error?.message ?? error);

type Work = (call: Call) => Promise<unknown>;

interface CallParts {
  key?: unknown;
  signal?: AbortSignal;
  receiver?: any;
}

/** A breaker, a retry or both on a manual clock, with no Nest. Each call brings its own method. */
export function rig(options: { breaker?: object; retry?: object }, otherClock?: Clock) {
  const clock = new ManualClock();
  const environment = new Environment(otherClock ?? clock);
  const { events } = environment;
  const seen: any[] = [];
  events.subscribe((event) => seen.push(event));
  const settings = {
    circuits: options.breaker && { dep: options.breaker },
    retries: options.retry && { dep: options.retry },
  };
  const catalogs = new PolicyCatalogs([circuitBreaker, retry], settings, environment);
  const uses = catalogs.all.flatMap((catalog) => {
    catalog.defineNamed();
    return catalog.all().map((policy) => ({ kind: catalog.kind, policy, options: {} }));
  });
  const method = {
    name: 'Client.call',
    key: 'call',
    parameterCount: 2,
    owner: class Client {},
    uses,
  } as unknown as ProtectedMethod;
  const invoke = method.uses
    .flatMap((use) => use.kind.stages([use], method, environment))
    .sort((a, b) => a.order - b.order)
    .reduceRight<Next>(
      (next, stage) => (call) => stage.run(call, next),
      // The method takes its signal.
      async (call) => (call.markWatched(), (call.args[1] as Work)(call)),
    );

  const make = (work: Work, { key, signal, receiver }: CallParts = {}) => {
    const made = new Call({}, [key, work], receiver);
    if (signal) made.follow(Cancellation.of(signal));
    return made;
  };
  const call = (work: Work, parts?: CallParts) => outcomeOf(invoke(make(work, parts)));

  return {
    clock,
    environment,
    invoke,
    call,
    circuit: (key?: string) => new CircuitRegistry(catalogs.of(circuitBreaker)).get('dep', key),
    retryStats: () => catalogs.of(retry).get('dep', 'test').stats(),
    update(changes: { breaker?: any; retry?: any }) {
      if (changes.breaker)
        catalogs.of(circuitBreaker).prepareUpdate('dep', changes.breaker, 'test')();
      if (changes.retry) catalogs.of(retry).prepareUpdate('dep', changes.retry, 'test')();
    },
    events: (type: string) => seen.filter((event) => event.type === type),
    async repeat(times: number, work: Work, parts?: CallParts) {
      const outcomes = [];
      for (let i = 0; i < times; i++) outcomes.push(await call(work, parts));
      return outcomes;
    },
    /** Starts a call that the test ends by hand. `inner` is unset if it never reached the method. */
    hold(parts?: CallParts) {
      const work = deferred<unknown>();
      let inner: Call | undefined;
      const made = make((reached) => ((inner = reached), work.promise), parts);
      const outcome = outcomeOf(invoke(made));
      return {
        call: made,
        inner,
        outcome,
        /** As the `timeout` of a queue on the same method does. */
        timeOutInQueue() {
          const limit = new TimeLimit(made.args);
          made.timeLimits = [limit];
          made.follow(limit);
          limit.cancel(new CallTimeoutError('queue'));
        },
        succeed: () => (work.resolve('fine'), outcome),
        fail: (error: unknown = new Error('boom')) => (work.reject(error), outcome),
      };
    },
  };
}
