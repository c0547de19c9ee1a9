import type { Call } from '../../core/calls/call.js';
import { CallContext } from '../../core/calls/context.js';
import { hasBegunResponse } from '../../core/calls/stream-arguments.js';
import { ResilienceConfigError } from '../../core/config-error.js';
import { isRefusal } from '../../core/errors.js';
import { FailedResultError } from '../../core/failures/failed-result.js';
import { release } from '../../core/failures/release.js';
import { show } from '../../core/option-schemas.js';
import type { ProtectedMethod, Stage } from '../../core/policy.js';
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
  return (call, error) => {
    const { self, args } = call;
    const all = Array.from({ length: Math.max(parameterCount, args.length) }, (_, at) => args[at]);
    if (signalIndex !== undefined) all[signalIndex] = call.handOutSignal();
    const run =
      typeof fallback === 'string' ? (Reflect.get(self, fallback) as ArgumentsFunction) : fallback;
    return run.call(self, ...all, error);
  };
}

/** The stage that answers in place of a failure, a timeout or an open circuit. */
export function withFallback(
  policy: CircuitPolicy,
  circuitOf: (call: Call) => Circuit,
  recover: Recover,
): Stage['run'] {
  const isWanted = (call: Call, error?: unknown): boolean =>
    !call.isCancelled && !call.hasOutput && (isRefusal(error) || !hasBegunResponse(call.args));

  const fallBack = async (call: Call, error: unknown): Promise<unknown> => {
    let answer: unknown;
    policy.counters.fallbacks++;
    try {
      answer = new CallContext(call).runToEnd(() => recover(call, error));
      circuitOf(call).breaker.report('fallback', answer, error);
      answer = await answer;
      if (!(await call.request?.wouldLose?.(answer))) return answer;
      release(answer, error);
      throw error;
    } catch (thrown) {
      throw (answer = thrown);
    } finally {
      release(error, answer);
    }
  };

  return async (call, next) => {
    let result: unknown;
    try {
      result = await next(call);
    } catch (error) {
      if (!isWanted(call, error) || !policy.deservesFallback(error)) throw error;
      return fallBack(call, error);
    }
    const isReplaced = policy.classifier.isFailureResult(result) && isWanted(call);
    return isReplaced ? fallBack(call, new FailedResultError(result)) : result;
  };
}
