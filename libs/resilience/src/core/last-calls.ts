export const LAST_CALLS = 10;

/** Whether each of a policy's last ten calls failed. Totals alone cannot say in what order. */
export class LastCalls {
  private failed: boolean[] = [];

  record(hasFailed: boolean): void {
    if (this.failed.push(hasFailed) > LAST_CALLS) this.failed.shift();
  }

  forget(): void {
    this.failed = [];
  }

  /** The oldest first. */
  list(): boolean[] {
    return [...this.failed];
  }
}
