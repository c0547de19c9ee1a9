import { performance } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';

/**
 * A job that kills its process takes its neighbours with it. So a suspect runs alone among the
 * application's durable jobs, and the next crash is laid to it only.
 */
export class Quarantine {
  /** Jobs being fetched, run or stored, in all queues. */
  jobsInHand = 0;
  isOccupied = false;
  private quietUntil = 0;

  /** Whether other jobs are to be left in their queues. */
  get isQuiet(): boolean {
    return this.isOccupied && performance.now() < this.quietUntil;
  }

  /** Long jobs must not stop every queue, so neighbours and the suspect each get `patienceMs`. */
  async runAlone<T>(patienceMs: number, run: () => Promise<T>): Promise<T> {
    const startBy = performance.now() + patienceMs;
    this.isOccupied = true;
    this.quietUntil = startBy + patienceMs;
    while (this.jobsInHand > 1 && performance.now() < startBy) await sleep(10, 0, { ref: false });
    return run().finally(() => (this.isOccupied = false));
  }
}
