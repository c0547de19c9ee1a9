type Follower = { cancel(reason: unknown): void } | ((reason: unknown) => void);

/**
 * The reason with which a call is undone: its method gave a stream that nobody has started to read.
 * Policies give back what it took. Its signal does not fire, as the stream may yet be read.
 */
export const WITHDRAWN = new Error('Nobody reads the stream yet');

/** Keeps a token alive for as long as somebody has its signal. */
const tokens = new WeakMap<AbortSignal, Cancellation>();

/** A light cancellation token. An `AbortSignal` costs microseconds, so one is made only on demand. */
export class Cancellation {
  cancelled = false;
  reason: unknown = undefined;
  /** Whether the work would notice: it has taken the signal, or is a stream that can be cut. */
  observed = false;
  /** Set on a token that follows a caller's signal, which may fire after the call has ended. */
  outlivesCall = false;
  private first: Follower | undefined = undefined;
  private others: Follower[] | undefined = undefined;
  private controller: AbortController | undefined = undefined;

  /** It fires with `parent`, or when cancelled alone. */
  constructor(private readonly parent?: Cancellation) {
    parent?.onCancel(this);
  }

  get signal(): AbortSignal {
    if (this.controller) return this.controller.signal;
    const { signal } = (this.controller = new AbortController());
    if (this.cancelled && this.reason !== WITHDRAWN) this.controller.abort(this.reason);
    if (this.observe()) tokens.set(signal, this);
    return signal;
  }

  /** Returns whether this token, or one that it follows, outlives its call. */
  observe(): boolean {
    this.observed = true;
    return (this.parent?.observe() ?? false) || this.outlivesCall;
  }

  cancel(reason: unknown): void {
    if (this.cancelled && this.reason !== WITHDRAWN) return;
    const { first, others } = this;
    this.cancelled = true;
    this.reason = reason;
    this.first = this.others = undefined;
    if (reason !== WITHDRAWN) this.controller?.abort(reason);
    if (first) tell(first, reason);
    for (const follower of others ?? []) tell(follower, reason);
  }

  /** Calls back at once if already cancelled. A token lives for one call, so followers just stay. */
  onCancel(follower: Follower): void {
    if (this.cancelled) tell(follower, this.reason);
    else if (this.first) (this.others ??= []).push(follower);
    else this.first = follower;
  }
}

function tell(follower: Follower, reason: unknown): void {
  if (typeof follower === 'function') follower(reason);
  else follower.cancel(reason);
}
