import type { Cancellation } from '../../../core/calls/cancellation.js';

/** The caller that a rule is applied to: a request, a message or a method call. */
export interface Subject {
  /** What function options are called with. */
  args(): readonly unknown[];
  address?(): string | undefined;
  user?(): unknown;
  header?(name: string): unknown;
  /** Fires when the caller gives up. */
  cancellation?(): Cancellation | undefined;
}
