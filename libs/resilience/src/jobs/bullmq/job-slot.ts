import type { Call, Hold, Next } from '../../core/calls/call.js';
import { abandonedWorkEnded } from '../../policies/backpressure/outcome.js';

/**
 * A running job's slot. A call that the job awaits on its own queue could wait for that very slot
 * for ever, so it borrows it instead, one call at a time.
 */
export class JobSlot {
  private readonly hold: Hold;
  private returned: Promise<unknown> | undefined;

  constructor(
    private readonly queue: object,
    private readonly call: Call,
  ) {
    this.hold = call.hold(queue, this);
  }

  lend(run: Next, call: Call): Promise<unknown> {
    const slot = new JobSlot(this.queue, call);
    const result = Promise.resolve(this.returned).then(() =>
      call.signal.aborted ? Promise.reject(call.signal.reason) : run(call),
    );
    const release = () => slot.release();
    this.returned = result.then(release, release);
    return result;
  }

  /** Resolves when all work in the slot has ended. */
  async release(): Promise<void> {
    if (this.call.abandoned) await abandonedWorkEnded(this.call);
    this.hold.release();
    await this.returned;
  }
}
