import type { Origin } from '../../../core/calls/call.js';
import type { PriorityLevel } from '../../../core/priority.js';
import type { CallTrace } from '../../../core/tracer.js';

/** The caller that a rule is applied to: a request, a message or a method call. */
export interface Subject {
  /** Set when nobody could be told of a refusal, so the call waits under any rule. */
  readonly origin?: Origin | undefined;
  /** Set when the call goes straight to a dependency that enforces the limit too. */
  readonly isPaced?: boolean;
  /** Its place in a line. Default: `'normal'`. */
  readonly priority?: PriorityLevel | undefined;
  /** No wait may be longer. */
  readonly timeLeftMs?: number;
  /** What function options are called with. */
  args(): readonly unknown[];
  address?(): string | undefined;
  user?(): unknown;
  header?(name: string): unknown;
  /** Fires when the caller gives up. */
  signal?(): AbortSignal;
  /** Is given a wait once it is known to be one, and gives what the call then waits for. */
  readonly waitFor?: <Value>(wait: Promise<Value>, expectedMs: number) => Promise<Value>;
  trace?(): CallTrace | undefined;
}
