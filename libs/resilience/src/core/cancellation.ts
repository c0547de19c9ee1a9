type Listener = (reason: unknown) => void;

/** A light cancellation token. An `AbortSignal` costs microseconds, so one is made only on demand. */
export class Cancellation {
  cancelled = false;
  reason: unknown;
  private listeners: Listener[] | undefined;
  private controller: AbortController | undefined;

  get signal(): AbortSignal {
    this.controller ??= new AbortController();
    if (this.cancelled) this.controller.abort(this.reason);
    return this.controller.signal;
  }

  cancel(reason: unknown): void {
    if (this.cancelled) return;
    this.cancelled = true;
    this.reason = reason;
    this.controller?.abort(reason);
    for (const listener of this.listeners ?? []) listener(reason);
    this.listeners = undefined;
  }

  /** Calls back at once if already cancelled. A token lives for one call, so listeners just stay. */
  onCancel(listener: Listener): void {
    if (this.cancelled) listener(this.reason);
    else (this.listeners ??= []).push(listener);
  }
}
