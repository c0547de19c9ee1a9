import { ResilienceConfigError } from '../../core/config-error.js';
import { readWholeNumber, show } from '../../core/option-schemas.js';
import { keyOfAddressOrValue } from './keys/client-key.js';
import type { RateLimitPolicy } from './rate-limit-policy.js';
import { keyText } from './rules/key-text.js';

export function misuse(policyName: unknown, cause: string): ResilienceConfigError {
  return new ResilienceConfigError(`RateLimiter, policy ${show(policyName)}`, cause);
}

/** The key that a route under this policy would charge. No error quotes it: it may be a secret. */
export function readKey(policy: RateLimitPolicy, key: unknown): string {
  const kind = policy.settings.key;
  if (kind === 'global') return policy.globalKey;
  if (typeof key !== 'string' || key === '') return readOtherKey(policy, key);
  if (kind === undefined && key === 'global') return policy.globalKey;
  return kind === undefined || kind === 'ip' ? keyOfAddressOrValue(key) : policy.keyOfValue(key);
}

function readOtherKey(policy: RateLimitPolicy, key: unknown): string {
  const readable = typeof key === 'bigint' || Number.isFinite(key) || Array.isArray(key);
  const text = readable ? keyText(key, policy.identity.place) : undefined;
  if (text !== undefined) return readKey(policy, text);
  const address = (key as { address?: unknown } | null | undefined)?.address;
  if (typeof address === 'string' && address !== '') return policy.keyOfAddress(address);
  const given = typeof key === 'object' && key !== null ? 'another object' : show(key);
  const expected = 'a text that is not empty, a number, a list of those or { address }';
  throw misuse(policy.identity.name, `the key must be ${expected}, but is ${given}`);
}

export function readAmount(policy: RateLimitPolicy, name: string, value: unknown): number {
  const amount = readWholeNumber(value, 0);
  if (amount !== undefined) return amount;
  const cause = `${name} must be a whole number of at least 0, but is ${show(value)}`;
  throw misuse(policy.identity.name, cause);
}

/** Checks a `cost` or `{ cost, limit }` argument. */
export function readOptions(
  policy: RateLimitPolicy,
  given: unknown,
): { cost?: number; limit?: number } {
  if (typeof given !== 'object' || given === null)
    return { cost: readAmount(policy, 'cost', given) };
  const { cost, limit, ...others } = given as Record<string, unknown>;
  const [unknown] = Object.keys(others);
  if (unknown !== undefined) {
    throw misuse(policy.identity.name, `${unknown} is not an option (the options are cost, limit)`);
  }
  return {
    cost: cost === undefined ? undefined : readAmount(policy, 'cost', cost),
    limit: limit === undefined ? undefined : readAmount(policy, 'limit', limit),
  };
}
