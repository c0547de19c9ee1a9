import type { Invoke } from '../../core/call.js';
import type { ErrorPredicate } from '../../core/failures/failure-classification.js';
import type { RetryStats } from '../../core/policy-stats.js';
import type {
  Feature,
  Environment,
  PolicyIdentity,
  ProtectedMethod,
  RawOptions,
} from '../../core/policy.js';
import { Pauses } from '../../core/pauses.js';
import { RetryPolicy } from './retry-policy.js';
import { parseRetrySettings } from './retry.settings.js';

export type { RetryPolicy };

/** All the retry policies of one application. */
export class Retries implements Feature<RetryPolicy> {
  private readonly policies: RetryPolicy[] = [];
  private readonly pauses: Pauses;

  constructor(private readonly context: Environment) {
    this.pauses = new Pauses(context.clock);
  }

  define(identity: PolicyIdentity, options: RawOptions): RetryPolicy {
    const settings = parseRetrySettings(options, identity.place);
    const policy = new RetryPolicy(identity, settings, this.context.clock, this.pauses);
    this.policies.push(policy);
    return policy;
  }

  /** `isFailure` is the custom classifier of the method's circuit. */
  protect(
    policy: RetryPolicy,
    _use: RawOptions,
    _method: ProtectedMethod,
    next: Invoke,
    isFailure?: ErrorPredicate,
  ): Invoke {
    return policy.around(next, isFailure);
  }

  stats(): RetryStats[] {
    return this.policies.map(({ totals }) => ({ ...totals }));
  }

  /** Calls that are between attempts end with their last error. */
  close(): void {
    this.pauses.close();
  }
}
