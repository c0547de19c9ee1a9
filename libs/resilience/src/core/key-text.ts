import { ResilienceConfigError } from './config-error.js';

/** The text of a user's id, a header or a key function's result; `undefined` when it is missing. */
export function keyText(value: unknown, place: string, option = 'key'): string | undefined {
  if (typeof value === 'string') return value === '' ? undefined : value;
  if (value === undefined || value === null) return undefined;
  if (Array.isArray(value)) {
    const parts = value.map((part) => keyText(part, place, option));
    // Apps often treat `['ann']` in a query or body as `'ann'`, so it must not be a fresh quota.
    return parts.length > 1 ? JSON.stringify(parts) : parts[0];
  }
  const text = ownText(value);
  if (text !== undefined) return text;
  throw new ResilienceConfigError(
    place,
    `${option} must be text or a number, not this ${typeof value}`,
  );
}

/** Numbers and ids such as an ObjectId have a text. Plain objects would all share one key. */
function ownText(value: unknown): string | undefined {
  const { toString } = value as { toString?: unknown };
  if (typeof value === 'function' || typeof toString !== 'function') return undefined;
  const text = String(toString.call(value));
  return text.startsWith('[object ') ? undefined : text;
}
