import type { PolicyKind } from '../core/policy.js';
import { backpressure } from '../jobs/backpressure.kind.js';
import { circuitBreaker } from '../policies/circuit-breaker/circuit-breaker.kind.js';
import { hedge } from '../policies/hedge/hedge.kind.js';
import { rateLimit } from '../policies/rate-limit/rate-limit.kind.js';
import { retry } from '../policies/retry/retry.kind.js';
import { upstream } from '../upstreams/upstream-policy.js';

/** Every kind of policy. The binder and the module's options name none themselves. */
export const POLICY_KINDS: PolicyKind[] = [
  rateLimit,
  circuitBreaker,
  retry,
  hedge,
  backpressure,
  upstream,
];
