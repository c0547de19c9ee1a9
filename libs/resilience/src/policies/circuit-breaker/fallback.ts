import { CallScope, runInContext, type Call, type Invoke } from '../../core/calls/call.js';
import { completeWith, promised } from '../../core/calls/completion.js';
import { hasBegunResponse } from '../../core/calls/stream-arguments.js';
import { ResilienceConfigError } from '../../core/config-error.js';
import { isRefusal } from '../../core/errors.js';
import { FailedResultError, releaseResponse } from '../../core/failures/failed-result.js';
import { show } from '../../core/option-schemas.js';
import type { ProtectedMethod } from '../../core/policy.js';
import type { ArgumentsFunction, Fallback } from './circuit-breaker.settings.js';
import type { CircuitPolicy } from './circuit-policy.js';
import type { Circuit } from './circuit.js';

/** Answers for a call that failed. */
export type Recover = (call: Call, error: unknown) => unknown;

/** Calls a fallback as the method itself would be called, with the error after its parameters. */
export function recoverWith(fallback: Fallback, method: ProtectedMethod): Recover {
  const { owner, name, parameterCount, signalIndex } = method;
  if (
    typeof fallback === 'string' &&
    typeof Reflect.get(owner.prototype as object, fallback) !== 'function'
  ) {
    const cause = `fallback ${show(fallback)} is not a method of ${owner.name}`;
    throw new ResilienceConfigError(name, cause);
  }
  return ({ self, args, cancellation }, error) => {
    const all = Array.from({ length: Math.max(parameterCount, args.length) }, (_, at) => args[at]);
    if (signalIndex !== undefined) all[signalIndex] = cancellation.signal;
    const run =
      typeof fallback === 'string' ? (Reflect.get(self, fallback) as ArgumentsFunction) : fallback;
    return run.call(self, ...all, error);
  };
}

export function withFallback(
  policy: CircuitPolicy,
  circuitOf: (call: Call) => Circuit,
  recover: Recover,
  next: Invoke,
): Invoke {
  const isWanted = (call: Call, error?: unknown): boolean =>
    !call.cancellation.cancelled &&
    !call.hasOutput &&
    (isRefusal(error) || !hasBegunResponse(call.args));

  const fallBack = async (call: Call, error: unknown): Promise<unknown> => {
    const { breaker } = circuitOf(call);
    const scope = new CallScope(call);
    policy.counters.fallbacks++;
    try {
      const answer = runInContext(scope, () => recover(call, error));
      breaker.touch(policy.clock.now());
      breaker.report('fallback', answer, error);
      return await answer;
    } finally {
      scope.end();
    }
  };

  const replace = async (call: Call, result: unknown): Promise<unknown> => {
    const error = new FailedResultError(result);
    let answer: unknown;
    try {
      return (answer = await fallBack(call, error));
    } finally {
      if (answer !== result) releaseResponse(error);
    }
  };

  return (call, done) => {
    const answer = promised(next, call).then(
      (result) =>
        policy.isFailedResult(result) && isWanted(call) ? replace(call, result) : result,
      (error: unknown) => {
        if (!isWanted(call, error) || !policy.deservesFallback(error)) throw error;
        return fallBack(call, error);
      },
    );
    completeWith(done, answer);
  };
}
