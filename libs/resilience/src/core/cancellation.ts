import { ignore } from './promises.js';

type Listener = (reason: unknown) => void;

/** An entry also keeps a cancellation alive for as long as anyone has its signal. */
const bySignal = new WeakMap<AbortSignal, Cancellation>();
const collected = new FinalizationRegistry<() => void>((stopListening) => {
  stopListening();
});

/** An `AbortController` and its signal in one. Node's are dear, so only the app gets those. */
export class Cancellation {
  isCancelled = false;
  reason: unknown;
  private listeners: Set<Listener> | undefined;
  private controller: AbortController | undefined;

  /** Any number of calls may follow one signal of the app's, through one listener. */
  static of(signal: AbortSignal): Cancellation {
    const known = bySignal.get(signal);
    if (known) return known;
    const made = new Cancellation();
    const cancel = (): void => {
      made.cancel(signal.reason);
    };
    if (signal.aborted) cancel();
    signal.addEventListener('abort', cancel);
    bySignal.set(signal, made);
    return made;
  }

  cancel(reason?: unknown): void {
    if (this.isCancelled) return;
    this.isCancelled = true;
    this.reason = reason;
    for (const listener of this.listeners ?? []) listener(reason);
    this.listeners = undefined;
    this.controller?.abort(reason);
  }

  /** Calls back at once if it has fired. Gives the way to stop listening. */
  onCancel(listener: Listener): () => void {
    if (this.isCancelled) {
      listener(this.reason);
      return ignore;
    }
    (this.listeners ??= new Set()).add(listener);
    return () => this.listeners?.delete(listener);
  }

  /** Fires with `source`. Gives the way to stop, which matters if `source` lives long. */
  follow(source: Cancellation): () => void {
    return source.onCancel(this.cancel.bind(this));
  }

  /** Fires with `source` for as long as the app has this one's signal, as a response's body may. */
  followWhileUsed(source: Cancellation): void {
    if (!this.controller) return;
    const follower = new WeakRef(this);
    bySignal.set(this.controller.signal, this);
    collected.register(
      this,
      source.onCancel((reason) => follower.deref()?.cancel(reason)),
    );
  }

  throwIfCancelled(): void {
    if (this.isCancelled) throw this.reason;
  }

  /** Waits for a value, or gives `undefined` as soon as this fires. */
  race<Value>(wait: Promise<Value> | undefined): Promise<Value | undefined> {
    return new Promise((resolve, reject) => {
      const stopListening = this.onCancel(resolve.bind(undefined, undefined));
      Promise.resolve(wait).finally(stopListening).then(resolve, reject);
    });
  }

  toSignal(): AbortSignal {
    this.controller ??= new AbortController();
    if (this.isCancelled) this.controller.abort(this.reason);
    return this.controller.signal;
  }
}
