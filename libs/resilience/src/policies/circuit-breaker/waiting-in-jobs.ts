import type { Call } from '../../core/calls/call.js';
import { CircuitOpenError } from '../../core/errors.js';
import type { Stage } from '../../core/policy.js';
import type { CircuitPolicy } from './circuit-policy.js';
import type { Circuit } from './circuit.js';

/**
 * A job that has begun must not run again, so it waits where any other call is refused. This repeats
 * a stage that has refused such a call, once the circuit would admit it.
 */
export function waitingInJobs(
  run: Stage['run'],
  policy: CircuitPolicy,
  circuitOf: (call: Call) => Circuit,
): Stage['run'] {
  const runInJob: Stage['run'] = async (call, next) => {
    for (;;) {
      let wasAdmitted = false as boolean;
      try {
        return await run(call, (admitted) => {
          wasAdmitted = true;
          return next(admitted);
        });
      } catch (error) {
        if (wasAdmitted || !(error instanceof CircuitOpenError)) throw error;
        const wait = policy.outlast(() => circuitOf(call), call);
        if (!(await call.waitFor(wait, Infinity))) throw error;
      }
    }
  };
  return (call, next) =>
    (call.origin === 'job' && call.job?.waitsInPlace ? runInJob : run)(call, next);
}
