import * as v from 'valibot';
import type { Binder } from '../nest/binding/binder.js';
import { ResilienceConfigError } from '../core/config-error.js';
import {
  optionsObject,
  parseDuration,
  parseOptions,
  show,
  wholeNumber,
  type Duration,
} from '../core/option-schemas.js';
import type { FaultHooks } from './fault-hooks.js';
import type { DelayOptions, FailureOptions } from './testing.options.js';

const delaySchema = optionsObject({ times: v.optional(wholeNumber(1)) });
const failureSchema = optionsObject({ ...delaySchema.entries, error: v.optional(v.unknown()) });

/**
 * Makes protected methods fail or run late, inside their policies. A target is `Class.method`, or
 * the name of a circuit, retry or queue, which stands for all of its methods.
 *
 * @example
 * module.get(FaultInjector).fail('payments', { times: 5 });
 */
export class FaultInjector {
  /** @internal */
  private readonly hooks: FaultHooks;
  /** @internal */
  private readonly binder: Binder;

  /** @internal */
  constructor(hooks: FaultHooks, binder: Binder) {
    this.hooks = hooks;
    this.binder = binder;
  }

  /** The target's calls reject, and the method does not run. */
  fail(target: string, options: FailureOptions = {}): void {
    const place = 'FaultInjector.fail';
    this.check(target, place);
    const { times = Infinity, error = new Error(`Injected failure in ${target}`) } = parseOptions(
      failureSchema,
      options,
      place,
    );
    this.hooks.failures.set(target, { value: error, callsLeft: times });
  }

  /** The target's calls wait this long, on the manual clock if there is one, before they go on. */
  delay(target: string, duration: Duration, options: DelayOptions = {}): void {
    const place = 'FaultInjector.delay';
    this.check(target, place);
    const { times = Infinity } = parseOptions(delaySchema, options, place);
    this.hooks.delays.set(target, { value: parseDuration(duration, place), callsLeft: times });
  }

  /** Removes the faults of one target, or of all. Calls that have begun keep theirs. */
  clear(target?: string): void {
    if (target !== undefined) this.check(target, 'FaultInjector.clear');
    for (const faults of [this.hooks.failures, this.hooks.delays]) {
      if (target === undefined) faults.clear();
      else faults.delete(target);
    }
  }

  private check(target: string, place: string): void {
    const { targets } = this.hooks;
    // A test may use a compiled module without ever calling `init()`.
    if (!targets.has(target)) this.binder.bindAll();
    if (targets.has(target)) return;
    const known = Array.from(targets, show).join(', ') || 'none';
    throw new ResilienceConfigError(
      place,
      `${show(target)} is not a protected method, circuit, retry or queue (targets: ${known})`,
    );
  }
}
