import { AsyncLocalStorage } from 'node:async_hooks';
import { types } from 'node:util';
import { Background } from './background.js';
import { Call, type CostMeter } from './call.js';

const storage = new AsyncLocalStorage<CallContext | undefined>();

/** What the code inside a call inherits. Timers and sockets keep it, so it is emptied at the end. */
export class CallContext {
  constructor(
    public call: Call | undefined,
    /** Who made it. The protected method that comes next after that goes on with the same call. */
    readonly entry?: object,
    /** It outlasts the call, since work that was cut off may still say what it cost. */
    readonly meter: CostMeter | undefined = call?.meter ?? storage.getStore()?.meter,
  ) {}

  run<Result>(work: () => Result): Result {
    return storage.run(this, work);
  }

  /** Ends when the result of `work` has settled. */
  runToEnd<Result>(work: () => Result): Result {
    let result: Result | undefined;
    try {
      result = this.run(work);
      return types.isPromise(result) ? (result.finally(this.end) as Result) : result;
    } finally {
      if (!types.isPromise(result)) this.end();
    }
  }

  readonly end = (): void => {
    this.call = undefined;
  };
}

/** The entry of a context that nothing can cancel. */
const DETACHED = {};

export function currentContext(): CallContext | undefined {
  return storage.getStore();
}

/** Runs `work` in a context that was taken earlier, or in none. */
export function runInContext<Result>(context: CallContext | undefined, work: () => Result): Result {
  return storage.run(context, work);
}

/** A context that inherits all but the time limits of the present one. */
export function detachedContext(background?: Background): CallContext {
  const call = new Call({}, []);
  const outer = currentContext()?.call;
  if (outer) call.inherit(outer);
  // It may outlive its job or its event, so it has a patience of its own.
  call.background = background ?? (outer?.patient && new Background(outer.patient.origin));
  return new CallContext(call, DETACHED);
}

/**
 * The signal of the protected call that is running. It fires when its caller leaves, and when a
 * time limit on it or around it runs out. It is `undefined` outside a call and after its end.
 *
 * @example
 * const getRates = policies.wrap({ circuit: 'rates' }, () => fetch(url, { signal: currentSignal() }));
 */
export function currentSignal(): AbortSignal | undefined {
  const context = currentContext();
  return context?.entry === DETACHED ? undefined : context?.call?.handOutSignal();
}

/**
 * Runs `work` with no inherited timeout or deadline. It is for work that must outlive its request,
 * or that several requests share.
 *
 * @example
 * this.rates ??= detached(() => this.client.latestRates());
 */
export function detached<Result>(work: () => Result): Result {
  return currentContext()?.call ? detachedContext().runToEnd(work) : work();
}
