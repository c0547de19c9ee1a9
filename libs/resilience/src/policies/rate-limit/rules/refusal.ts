import {
  RateLimitedError,
  StoreUnavailableError,
  type ResilienceError,
} from '../../../core/errors.js';
import type { Charge } from '../charge.js';

const UNITS = [
  ['d', 86_400_000],
  ['h', 3_600_000],
  ['m', 60_000],
  ['s', 1000],
] as const;

/** A stage's refusal. It stays plain data until somebody needs it as an error. */
export interface Refusal {
  readonly charge: Charge;
  readonly storeUnavailable: boolean;
}

/** Such as `5/1m`. */
export function limitText({ limit, policy }: Charge): string {
  const { windowMs } = policy.settings;
  for (const [unit, length] of UNITS) {
    if (windowMs % length === 0) return `${limit}/${windowMs / length}${unit}`;
  }
  return `${limit}/${windowMs}ms`;
}

export function toError({ charge, storeUnavailable }: Refusal): ResilienceError {
  const { publicName } = charge.policy.identity;
  if (storeUnavailable) return new StoreUnavailableError(publicName);
  return new RateLimitedError(publicName, charge.retryAfterMs, limitText(charge));
}
