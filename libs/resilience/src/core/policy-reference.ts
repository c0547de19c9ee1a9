import { ResilienceConfigError } from './config-error.js';
import { show } from './option-schemas.js';
import type { RawOptions } from './policy.js';

/** One argument of a decorator, taken apart. */
export interface PolicyReference {
  readonly name: string | undefined;
  readonly isBareName: boolean;
  /** What defines the policy. */
  readonly options: RawOptions;
  /** What belongs to this place of use. */
  readonly use: RawOptions;
}

/** A name goes into headers, Redis keys and metric labels, so it has nothing to escape. */
const NAME = /^[\w.:/-]([\w.:/ -]{0,98}[\w.:/-])?$/;

export function readPolicyName(value: unknown, place: string): string {
  const name = typeof value === 'string' ? value.trim() : '';
  if (NAME.test(name)) return name;
  throw new ResilienceConfigError(
    place,
    `a name must be 1 to 100 ASCII letters, digits, spaces or _ . : / -, but is ${show(value)}`,
  );
}

export function isOptionsObject(value: unknown): value is RawOptions {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export function withoutUnset(options: RawOptions): RawOptions {
  return Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined));
}

export function readPolicyReference(
  argument: unknown = {},
  place: string,
  useOptions: readonly string[] = [],
): PolicyReference {
  if (typeof argument === 'string') {
    return { name: readPolicyName(argument, place), isBareName: true, options: {}, use: {} };
  }
  if (!isOptionsObject(argument)) {
    const cause = `takes an object of options or a policy's name, but got ${show(argument)}`;
    throw new ResilienceConfigError(place, cause);
  }
  const { name, ...rest } = withoutUnset(argument);
  const entries = Object.entries(rest);
  return {
    name: name === undefined ? undefined : readPolicyName(name, place),
    isBareName: false,
    options: Object.fromEntries(entries.filter(([option]) => !useOptions.includes(option))),
    use: Object.fromEntries(entries.filter(([option]) => useOptions.includes(option))),
  };
}
