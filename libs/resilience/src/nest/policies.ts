import type { Observable } from 'rxjs';
import type { Method } from '../core/calls/method-runner.js';
import {
  composePipelines,
  methodStandingFor,
  returnKindOf,
  standInFor,
} from '../core/calls/pipeline.js';
import { ResilienceConfigError } from '../core/config-error.js';
import type { Environment } from '../core/environment.js';
import { duration, parseOptions, show, type Duration } from '../core/option-schemas.js';
import type { PolicyCatalogs } from '../core/policy-catalog.js';
import { isOptionsObject, withoutUnset } from '../core/policy-reference.js';
import type { AcceptedJob } from '../jobs/job.js';
import type { BackpressureOptions } from '../policies/backpressure/backpressure.options.js';
import type { CircuitBreakerOptions } from '../policies/circuit-breaker/circuit-breaker.options.js';
import type { HedgeOptions } from '../policies/hedge/hedge-policy.js';
import type { RateLimitOptions } from '../policies/rate-limit/rate-limit.options.js';
import type { RetryOptions } from '../policies/retry/retry.options.js';
import type {
  CallbackNames,
  Fitting,
  ValuesOf,
  WithCallbacks,
} from './decorators/callback-types.js';
import { collect, resolveUses } from './binding/policy-resolver.js';

/** Each entry is a policy's name or its options, as its decorator takes them. */
export interface WrapOptions {
  /** The budget for the whole call, as with `@Deadline`. */
  deadline?: Duration;
  /** Runs `work` a second time when the first is slow, so it is only for reads. */
  hedge?: string | HedgeOptions;
  rateLimit?: string | RateLimitOptions | readonly (string | RateLimitOptions)[];
  queue?: string | BackpressureOptions;
  retry?: string | RetryOptions;
  circuit?: string | CircuitBreakerOptions;
}

/** A stream stays a stream. Anything else becomes a promise. */
export type Protected<Result> = Result extends Observable<unknown> | AsyncGenerator
  ? Result
  : Promise<Awaited<Result>>;

/** `WrapOptions`, from which each policy's callbacks are inferred. */
interface CheckedOptions<Limit, Queue, Circuit> extends Omit<WrapOptions, keyof CallbackNames> {
  rateLimit?:
    | string
    | WithCallbacks<RateLimitOptions, CallbackNames['rateLimit'], Limit>
    | readonly (string | RateLimitOptions)[];
  queue?: string | WithCallbacks<BackpressureOptions, CallbackNames['queue'] | 'respond', Queue>;
  circuit?: string | WithCallbacks<CircuitBreakerOptions, CallbackNames['circuit'], Circuit>;
}

/** A call that is accepted as a job gives the job's id in place of its result. */
type Answer<Result, Queue> = Queue extends { respond: 'accepted' }
  ? Promise<AcceptedJob>
  : Protected<Result>;

const PLACE = 'Policies.wrap';
/** Each has state and metric series for the life of the app. */
const MOST_NEW_POLICIES = 1000;

/** Protects functions that cannot carry a decorator. */
export class Policies {
  private created = 0;

  /** @internal */
  constructor(
    private readonly catalogs: PolicyCatalogs,
    private readonly environment: Environment,
  ) {}

  /**
   * Gives `work` back protected. A name shares its state with the decorators that use it. Options
   * with no name make a policy for this function alone, so wrap once and keep the result.
   *
   * @example
   * const send = policies.wrap({ rateLimit: 'mail', retry: { attempts: 3 } }, mailer.send);
   * await send(message);
   */
  wrap<Args extends unknown[], Result, Limit = unknown, const Queue = unknown, Circuit = unknown>(
    options: CheckedOptions<Limit, Queue, Circuit>,
    work: ((...args: Args) => Result) &
      Fitting<ValuesOf<Limit> | ValuesOf<Queue> | ValuesOf<Circuit>>,
  ): (...args: Args) => Answer<Result, Queue> {
    if (typeof work !== 'function') {
      throw new ResilienceConfigError(PLACE, `takes a function, not ${show(work)}`);
    }
    const original = work as unknown as Method;
    const key = work.name.replace(/^bound /, '') || 'anonymous';
    const name = `wrap.${key}`;
    const { created } = this;
    const uses = this.resolve(options, name);
    const { deadline } = options;
    const deadlineMs =
      deadline === undefined ? undefined : parseOptions(duration(), deadline, `${PLACE} deadline`);
    const method = methodStandingFor({ name, key, uses, parameterCount: work.length, deadlineMs });
    const layer = { original, uses, returns: returnKindOf(original) };
    const [call] = composePipelines(method, [layer], this.environment);
    // A new policy must connect, and a durable queue has only now got its method.
    if (this.created > created || uses.some(({ kind }) => kind.key === 'queues')) {
      this.environment.startLatecomers();
    }
    const wrapped = standInFor(original, (self, args) =>
      call ? call.run(self, args) : original.apply(self, args),
    );
    return wrapped as unknown as (...args: Args) => Answer<Result, Queue>;
  }

  private resolve(options: unknown, name: string) {
    const { catalogs } = this;
    const known = [...catalogs.all.flatMap(({ kind }) => kind.wrapOption ?? []), 'deadline'].join(
      ', ',
    );
    const entries = isOptionsObject(options) ? Object.entries(withoutUnset(options)) : [];
    if (entries.length === 0) throw new ResilienceConfigError(PLACE, `needs one of ${known}`);
    const declarations = entries
      .filter(([option]) => option !== 'deadline')
      .map(([option, value]) => {
        const kind = catalogs.all.find(({ kind }) => kind.wrapOption === option)?.kind;
        if (!kind) {
          throw new ResilienceConfigError(
            PLACE,
            `${option} is not an option (the options are ${known})`,
          );
        }
        const args = kind.accumulates ? [value].flat() : [value];
        return { decorator: kind.decorator, args, place: `${PLACE} ${option}` };
      });

    const definesPolicy = declarations.some(({ args }) => args.some(isOptionsObject));
    if (definesPolicy && ++this.created > MOST_NEW_POLICIES) {
      const cause = `was given options ${MOST_NEW_POLICIES} times. Wrap once and keep the result, or give only names`;
      throw new ResilienceConfigError(PLACE, cause);
    }
    for (const declaration of declarations) collect(catalogs, declaration);
    return resolveUses(catalogs, name, [declarations]);
  }
}
