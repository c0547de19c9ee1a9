import { declarePolicy, type PolicyDecorator } from './declarations.js';
import type { RateLimitOptions } from '../../policies/rate-limit/rate-limit.options.js';

/** Limits how often a client may call. Each rule is a set of options or a policy's name. */
export function RateLimit(...rules: (Partial<RateLimitOptions> | string)[]): PolicyDecorator {
  return declarePolicy('RateLimit', rules);
}

/** Skips the named rules inherited from the module or the class; with no name, all of them. */
export function SkipRateLimit(...names: string[]): PolicyDecorator {
  return declarePolicy('SkipRateLimit', names);
}
