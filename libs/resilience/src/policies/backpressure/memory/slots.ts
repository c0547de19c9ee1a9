import { WITHDRAWN } from '../../../core/calls/cancellation.js';
import type { Clock } from '../../../core/clock.js';
import { isRefusal } from '../../../core/errors.js';
import type { QueueSettings } from '../backpressure.settings.js';
import { DrainRate } from '../drain-rate.js';
import { abandonedWorkEnded, outcomeOfError, type RunOutcome } from '../outcome.js';
import { AdaptiveLimit } from './adaptive-limit.js';
import type { Ticket } from './ticket.js';

export interface SlotListener {
  /** The run has its answer, though its slot may stay taken. */
  completed(ticket: Ticket, value: unknown): void;
  rejected(ticket: Ticket, error: unknown): void;
  freed(now: number): void;
}

/** Runs calls, and counts one as running until its work has really ended. */
export class Slots {
  running = 0;
  limit: number;
  readonly drainRate = new DrainRate();
  private readonly adaptive: AdaptiveLimit | undefined;

  constructor(
    concurrency: QueueSettings['concurrency'],
    private readonly clock: Clock,
    private readonly listener: SlotListener,
  ) {
    if (concurrency === 'adaptive') {
      this.adaptive = new AdaptiveLimit();
      this.limit = this.adaptive.limit;
    } else {
      this.limit = concurrency;
    }
  }

  readonly start = (ticket: Ticket, startedAt: number): void => {
    const inFlight = ++this.running;
    ticket.run(ticket.call).then(
      (value) => {
        this.listener.completed(ticket, value);
        this.ended(ticket, startedAt, inFlight, 'completed');
      },
      (error: unknown) => {
        const didWork = error !== WITHDRAWN && !isRefusal(error);
        const outcome = didWork ? outcomeOfError(ticket.call, error) : undefined;
        this.listener.rejected(ticket, error);
        this.ended(ticket, startedAt, inFlight, outcome);
      },
    );
  };

  /** A run with no outcome says nothing about how long the work takes. */
  private ended(ticket: Ticket, startedAt: number, inFlight: number, outcome?: RunOutcome): void {
    const now = this.clock.now();
    if (this.adaptive && outcome && outcome !== 'cancelled') {
      this.adaptive.record(outcome, now - startedAt, inFlight);
      this.limit = this.adaptive.limit;
    }
    if (ticket.call.abandoned) void this.freeLater(ticket, startedAt, outcome);
    else this.free(now, startedAt, outcome);
  }

  private async freeLater(
    { call }: Ticket,
    startedAt: number,
    outcome?: RunOutcome,
  ): Promise<void> {
    await abandonedWorkEnded(call);
    this.free(this.clock.now(), startedAt, outcome);
  }

  private free(now: number, startedAt: number, outcome?: RunOutcome): void {
    this.running--;
    if (outcome) this.drainRate.record(now - startedAt);
    this.listener.freed(now);
  }
}
