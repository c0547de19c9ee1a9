import type { Cancellation } from './cancellation.js';

/** Links callers' signals to their calls, with one listener a signal: Node warns at eleven. */
export class CallerSignals {
  private readonly followers = new WeakMap<AbortSignal, Set<Cancellation>>();

  /** Returns the function that ends the link. */
  follow(signal: AbortSignal, cancellation: Cancellation): () => void {
    if (signal.aborted) cancellation.cancel(signal.reason);
    const followers = this.followers.get(signal) ?? this.listenTo(signal);
    followers.add(cancellation);
    return () => followers.delete(cancellation);
  }

  private listenTo(signal: AbortSignal): Set<Cancellation> {
    const followers = new Set<Cancellation>();
    this.followers.set(signal, followers);
    signal.addEventListener(
      'abort',
      () => {
        for (const follower of followers) follower.cancel(signal.reason);
      },
      { once: true },
    );
    return followers;
  }
}
