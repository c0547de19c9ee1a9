import {
  RateLimitedError,
  StoreUnavailableError,
  type ResilienceError,
} from '../../../core/errors.js';
import type { Charge } from '../charge.js';
import { windowText } from '../rate-limit.settings.js';

/** A stage's refusal. It stays plain data until somebody needs it as an error. */
export interface Refusal {
  readonly charge: Charge;
  /** Redis failed a policy that has `onStoreError: 'deny'`. */
  readonly storeUnavailable: boolean;
}

/** Of the charges that refuse, the one with the longest wait; or else one whose store failed. */
export function refusalOf(charges: readonly Charge[]): Refusal | undefined {
  let longest: Charge | undefined;
  let denier: Charge | undefined;
  for (let index = 0; index < charges.length; index++) {
    const charge = charges[index] as Charge;
    if (charge.denies) denier = charge;
    if (charge.refuses && charge.retryAfterMs > (longest?.retryAfterMs ?? 0)) longest = charge;
  }
  const charge = longest ?? denier;
  return charge && { charge, storeUnavailable: !longest };
}

/** Such as `5/1m` or `1000/month`. */
export function limitText({ limit, settings }: Charge): string {
  return `${limit}/${windowText(settings)}`;
}

export function toError({ charge, storeUnavailable }: Refusal): ResilienceError {
  const { publicName } = charge.policy.identity;
  if (storeUnavailable) return new StoreUnavailableError(publicName);
  return new RateLimitedError(publicName, charge.retryAfterMs, limitText(charge));
}
