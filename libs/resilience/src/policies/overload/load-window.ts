import type { EventLoopSample } from '../../core/event-loop-monitor.js';

const HALF_MS = 1000;

const emptyHalf = () => ({ elapsedMs: 0, busyMs: 0, admitted: 0, shed: 0 });

/** What came, and what it cost the event loop, in the last second or two. */
export class LoadWindow {
  private current = emptyHalf();
  private previous = emptyHalf();
  /** Admitted requests whose cost the next sample will show. */
  private unsampled = 0;

  /** The requests a millisecond that would keep the event loop just full. */
  get capacity(): number {
    return this.total('admitted') / Math.max(this.total('busyMs'), 1);
  }

  get shedShare(): number {
    const shed = this.total('shed');
    return shed && shed / (shed + this.total('admitted'));
  }

  /** The utilisation there would have been with nothing shed. It can be above 1. */
  get demand(): number {
    const admitted = Math.max(this.total('admitted'), 1);
    const utilization = this.total('busyMs') / this.total('elapsedMs');
    return (utilization * (admitted + this.total('shed'))) / admitted;
  }

  countAdmitted(): void {
    this.unsampled++;
  }

  countShed(): void {
    this.current.shed++;
  }

  add({ elapsedMs, utilization }: EventLoopSample): void {
    this.current.admitted += this.unsampled;
    this.unsampled = 0;
    this.current.elapsedMs += elapsedMs;
    this.current.busyMs += elapsedMs * utilization;
    if (this.current.elapsedMs < HALF_MS) return;
    this.previous = this.current;
    this.current = emptyHalf();
  }

  private total(figure: keyof ReturnType<typeof emptyHalf>): number {
    return this.current[figure] + this.previous[figure];
  }
}
