import type { RefusalCode } from '../core/errors.js';
import type { FailureEvent, JobEvent, RefusalEvent } from '../core/events.js';

export interface RefusalCount {
  readonly policy: string;
  readonly code: RefusalCode;
  readonly shadow: boolean;
  count: number;
}

export type JobCounts = Record<JobEvent['state'], number>;

/** Events since boot. Policies and sources are fixed in code, which bounds its size. */
export class EventCounts {
  private readonly refusalsByPolicy = new Map<string, RefusalCount[]>();
  private readonly jobsByQueue = new Map<string, JobCounts>();
  private readonly failuresBySource = new Map<string, number>();

  /** Gives the same object for every refusal of one kind. */
  addRefusal({ policy, code, shadow }: RefusalEvent): RefusalCount {
    const kinds = this.refusalsByPolicy.get(policy) ?? [];
    let kind = kinds.find((known) => known.code === code && known.shadow === shadow);
    if (!kind) {
      kind = { policy, code, shadow, count: 0 };
      this.refusalsByPolicy.set(policy, [...kinds, kind]);
    }
    kind.count++;
    return kind;
  }

  addJob({ policy, state }: JobEvent): void {
    const counts = this.jobsOf(policy);
    counts[state]++;
    this.jobsByQueue.set(policy, counts);
  }

  addFailure({ source }: FailureEvent): void {
    this.failuresBySource.set(source, (this.failuresBySource.get(source) ?? 0) + 1);
  }

  refusals(): RefusalCount[] {
    return [...this.refusalsByPolicy.values()].flat().map((kind) => ({ ...kind }));
  }

  /** The jobs of one queue that did not complete. */
  jobsOf(queue: string): JobCounts {
    return { failed: 0, dropped: 0, expired: 0, ...this.jobsByQueue.get(queue) };
  }

  failures(): { source: string; count: number }[] {
    return Array.from(this.failuresBySource, ([source, count]) => ({ source, count }));
  }
}
