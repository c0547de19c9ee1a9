import type { Invoke } from './call.js';
import type { ProtectedMethod } from './policy.js';
import { limitCalls } from '../policies/rate-limit/rules/limit-calls.js';
import type { Features } from '../nest/binding/features.js';
import type { MethodRunner } from '../nest/calls/method-runner.js';
import type { MethodPolicies } from '../nest/binding/policy-resolver.js';

/** Wraps a method in its policies, from the inside out, in the one fixed order. */
export function composePipeline(
  features: Features,
  { rules, circuit, retry, queue }: MethodPolicies,
  method: ProtectedMethod,
  runner: MethodRunner,
): Invoke {
  const { circuits, retries, queues, testHooks } = features;
  const names = [circuit, retry, queue].flatMap((used) => used?.name ?? []);
  const innermost = testHooks?.aroundMethod(method, names, runner.invoke) ?? runner.invoke;
  const isStacked = retry !== undefined || queue !== undefined;

  let next = innermost;
  if (circuit) next = circuits.protect(circuit.policy, circuit.use, method, next, isStacked);
  if (retry)
    next = retries.protect(retry.policy, retry.use, method, next, circuit?.policy.isFailure);
  if (queue) next = queues.protect(queue.policy, queue.use, method, next);
  if (circuit && isStacked)
    next = circuits.refuseWhileOpen(circuit.policy, circuit.use, method, next);
  if (rules.length > 0) next = limitCalls(features.rateLimits, rules, next, runner.mayRestart);
  return testHooks?.policiesOff ? innermost : next;
}
