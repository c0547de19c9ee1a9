/** Those who wait for some work to run out. Its owner calls `check` whenever it may have. */
export class IdleWaiters {
  private waiters: (() => void)[] | undefined;

  constructor(private readonly work: { readonly busy: boolean }) {}

  wait(): Promise<void> {
    if (!this.work.busy) return Promise.resolve();
    return new Promise((resolve) => (this.waiters ??= []).push(resolve));
  }

  check(): void {
    if (!this.waiters || this.work.busy) return;
    for (const resolve of this.waiters) resolve();
    this.waiters = undefined;
  }
}
