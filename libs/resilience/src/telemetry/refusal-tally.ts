import type { RefusalCode } from '../core/errors.js';
import type { RefusalEvent } from '../core/events.js';

export interface RefusalCount {
  readonly policy: string;
  readonly code: RefusalCode;
  readonly shadow: boolean;
  count: number;
}

/** Every refusal since boot. Policies are fixed in code, which bounds its size. */
export class RefusalTally {
  private readonly byPolicy = new Map<string, RefusalCount[]>();

  /** Gives the same object for every refusal of one kind. */
  add({ policy, code, shadow }: RefusalEvent): RefusalCount {
    const kinds = this.byPolicy.get(policy) ?? [];
    let kind = kinds.find((known) => known.code === code && known.shadow === shadow);
    if (!kind) {
      kind = { policy, code, shadow, count: 0 };
      this.byPolicy.set(policy, [...kinds, kind]);
    }
    kind.count++;
    return kind;
  }

  counts(): RefusalCount[] {
    return [...this.byPolicy.values()].flat().map((kind) => ({ ...kind }));
  }
}
