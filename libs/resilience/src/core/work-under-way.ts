/** Counts the calls and requests that have not been answered, so that shutdown can wait for them. */
export class WorkUnderWay {
  private count = 0;

  get busy(): boolean {
    return this.count > 0;
  }

  /** Gives the function that ends it, which may be called more than once. */
  begin(): () => void {
    let hasEnded = false;
    this.count++;
    return () => {
      if (!hasEnded) this.count--;
      hasEnded = true;
    };
  }
}
