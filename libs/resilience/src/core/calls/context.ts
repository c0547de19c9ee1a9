import { AsyncLocalStorage } from 'node:async_hooks';
import { types } from 'node:util';
import { Call, type CostMeter } from './call.js';
import { onAbort, onSharedAbort } from './signals.js';

/** How many ended calls a context still cancels. A long job may make millions. */
const MOST_LINGERING = 100;

const storage = new AsyncLocalStorage<CallContext | undefined>();

/** What the code inside a call inherits. Timers and sockets keep it, so it is emptied at the end. */
export class CallContext {
  private lingering: AbortController[] | undefined;

  constructor(
    public call: Call | undefined,
    /** Who made it. The protected method that comes next after that goes on with the same call. */
    readonly entry?: object,
    /** It outlasts the call, since work that was cut off may still say what it cost. */
    readonly meter: CostMeter | undefined = call?.meter ?? storage.getStore()?.meter,
  ) {}

  /** The signal for the app's code. */
  get signal(): AbortSignal | undefined {
    return this.call?.observe();
  }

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

  /**
   * Passes this call's cancellation on to an inner one, until either has ended. One that begins
   * after the cancellation starts afresh. Returns what to run when the inner call has ended.
   */
  cancels(inner: Call, controller: AbortController): (() => void) | undefined {
    const signal = this.call?.workSignal;
    if (!signal || signal.aborted) return undefined;
    const stopListening = onSharedAbort(signal, (reason) => {
      if (!this.call || this.call.receiver?.isSatisfied) return;
      if (inner.isObserved || !inner.interruption) this.call.observe();
      controller.abort(reason);
    });
    return () => {
      stopListening();
      if (inner.isObserved) this.linger(controller);
    };
  }

  /** What an inner call returned may still use its signal, as the body of a response does. */
  private linger(controller: AbortController): void {
    if (!this.call) return;
    this.lingering ??= abortedWith(this.call.observe());
    if (this.lingering.push(controller) > MOST_LINGERING) this.lingering.shift();
  }
}

function abortedWith(signal: AbortSignal): AbortController[] {
  const controllers: AbortController[] = [];
  onAbort(signal, (reason) => {
    for (const controller of controllers) controller.abort(reason);
  });
  return controllers;
}

/** A context that nothing can cancel. */
class DetachedContext extends CallContext {
  override get signal(): undefined {
    return undefined;
  }

  override cancels(): undefined {
    return undefined;
  }
}

export function currentContext(): CallContext | undefined {
  return storage.getStore();
}

/** Runs `work` in a context that was taken earlier, or in none. */
export function runInContext<Result>(context: CallContext | undefined, work: () => Result): Result {
  return storage.run(context, work);
}

/** A context that inherits all but cancellation from the present one, with `changes` on top. */
export function detachedContext(changes?: Partial<Pick<Call, 'origin'>>): CallContext {
  const call = new Call({}, []);
  const outer = currentContext()?.call;
  if (outer) call.inherit(outer);
  // The job goes on working while this waits, so its slot is not free.
  call.job = undefined;
  return new DetachedContext(Object.assign(call, changes));
}

/**
 * The signal of the protected call that is running. It fires on a timeout, when the caller leaves,
 * and when a call around this one is cancelled. It is `undefined` outside a call and after its end.
 *
 * @example
 * const getRates = policies.wrap({ circuit: 'rates' }, () => fetch(url, { signal: currentSignal() }));
 */
export function currentSignal(): AbortSignal | undefined {
  return currentContext()?.signal;
}

/**
 * Runs `work` with no inherited signal or deadline. It is for work that must outlive its request,
 * or that several requests share.
 *
 * @example
 * this.rates ??= detached(() => this.client.latestRates());
 */
export function detached<Result>(work: () => Result): Result {
  return currentContext()?.call ? detachedContext().runToEnd(work) : work();
}
