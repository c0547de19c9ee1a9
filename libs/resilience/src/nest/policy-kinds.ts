import type { PolicyKind } from '../core/policy.js';
import { backpressure } from '../jobs/backpressure.kind.js';
import { circuitBreaker } from '../policies/circuit-breaker/circuit-breaker.kind.js';
import { rateLimit } from '../policies/rate-limit/rate-limit.kind.js';
import { retry } from '../policies/retry/retry.kind.js';

/** Every kind of policy. A new one needs its line here, and nothing else outside its folder. */
export const POLICY_KINDS: PolicyKind[] = [rateLimit, circuitBreaker, retry, backpressure];
