import { inspect, types } from 'node:util';
import bytes from 'bytes';
import ms from 'ms';
import * as v from 'valibot';
import { ResilienceConfigError } from './config-error.js';

/** Milliseconds, or text such as `'500ms'`, `'10s'`, `'1 minute'` or `'30d'`. */
export type Duration = number | string;

/** A number, or its text as read from the environment. */
export type Numeric = number | string;

/** A boolean, or its text. Text from the environment needs `as Flag`, and is checked at boot. */
export type Flag = boolean | `${boolean}` | Uppercase<`${boolean}`> | Capitalize<`${boolean}`>;

export type Schema<T> = v.GenericSchema<unknown, T>;

export function show(value: unknown): string {
  return inspect(value, { depth: 0, breakLength: Infinity, maxStringLength: 60 });
}

/** A schema from a function that returns the clean value, or `undefined` for a bad one. */
export function accepting<T>(expected: string, read: (value: unknown) => T | undefined): Schema<T> {
  return v.pipe(
    v.unknown(),
    v.rawTransform(({ dataset, addIssue, NEVER }) => {
      const clean = read(dataset.value);
      if (clean !== undefined) return clean;
      const { value } = dataset;
      addIssue({ message: `must be ${expected}, but is ${show(value)}${readingsOf(value)}` });
      // eslint-disable-next-line @typescript-eslint/no-unsafe-never -- valibot's way to give no value
      return NEVER;
    }),
  );
}

export function readNumber(value: unknown): number | undefined {
  const number = typeof value === 'string' && value.trim() !== '' ? Number(value) : value;
  return typeof number === 'number' && Number.isFinite(number) ? number : undefined;
}

export function readWholeNumber(value: unknown, min: number, max = Infinity): number | undefined {
  const number = readNumber(value);
  if (number === undefined || !Number.isSafeInteger(number)) return undefined;
  return number >= min && number <= max ? number : undefined;
}

const LONGEST_DURATION_MS = ms('10y');

/** A capital M is a month in many places, and the parser would take it for a minute. */
const MONTH_OR_MINUTE = /^([\d.]+) *M$/;

export function readDuration(value: unknown, minMs = 1): number | undefined {
  const text = typeof value === 'string' ? value.trim() : '';
  if (MONTH_OR_MINUTE.test(text)) return undefined;
  const length = readNumber(text ? ms(text as ms.StringValue) : value);
  if (length === undefined || length < minMs || length > LONGEST_DURATION_MS) return undefined;
  return Math.round(length);
}

function readingsOf(value: unknown): string {
  const count = typeof value === 'string' && MONTH_OR_MINUTE.exec(value.trim())?.[1];
  if (!count) return '';
  return `, which could mean minutes ('${count}m') or months ('${Number(count) * 30}d')`;
}

export function readFlag(value: unknown): boolean | undefined {
  if (typeof value === 'boolean') return value;
  const word = readWord(value, ['true', 'false']);
  return word && word === 'true';
}

/** Ignores letter case, outer spaces, and whether words are joined by `-`, `_` or a space. */
export function readWord<const T extends string>(
  value: unknown,
  words: readonly T[],
): T | undefined {
  if (typeof value !== 'string') return undefined;
  const plain = (text: string): string => text.toLowerCase().replace(/[\s_-]/g, '');
  return words.find((word) => plain(word) === plain(value));
}

// eslint-disable-next-line @typescript-eslint/no-unnecessary-type-parameters -- a signature cannot be checked at run time
export function readFunction<F extends (...args: never[]) => unknown>(
  value: unknown,
): F | undefined {
  return typeof value === 'function' ? (value as F) : undefined;
}

export function duration(minMs = 1): Schema<number> {
  return accepting(
    `a duration from ${minMs}ms to 10 years (milliseconds, or text such as '10s', '1 minute' or '30d')`,
    (value) => readDuration(value, minMs),
  );
}

export function wholeNumber(min: number, max = Infinity): Schema<number> {
  const range = max === Infinity ? `of at least ${min}` : `from ${min} to ${max}`;
  return accepting(`a whole number ${range}`, (value) => readWholeNumber(value, min, max));
}

export const percentage = accepting('a percentage above 0 and up to 100', (value) => {
  const number = readNumber(typeof value === 'string' ? value.replace(/%\s*$/, '') : value);
  return number !== undefined && number > 0 && number <= 100 ? number : undefined;
});

export const byteSize = accepting(
  "a number of bytes, or text such as '100kb' or '1mb'",
  (value) => {
    if (typeof value !== 'string') return readWholeNumber(value, 1);
    // The parser reads '10 megs' as 10 bytes, so only units that it knows get that far.
    return /^[\d.]+ *([kmg]?b)?$/i.test(value.trim())
      ? readWholeNumber(bytes.parse(value.trim()), 1)
      : undefined;
  },
);

export const flag = accepting('true or false', readFlag);

export function oneOf<const T extends string>(words: readonly T[]): Schema<T> {
  return accepting(`one of ${words.map(show).join(', ')}`, (value) => readWord(value, words));
}

export function callback<F extends (...args: never[]) => unknown>(): Schema<F> {
  return accepting('a function', readFunction<F>);
}

/** An object of options, in which an unknown one is an error. */
export function optionsObject<Entries extends v.ObjectEntries>(
  entries: Entries,
): v.StrictObjectSchema<Entries, v.ErrorMessage<v.StrictObjectIssue>> {
  return v.strictObject(entries, (issue) => {
    if (issue.expected === 'Object') return `must be an object, but is ${show(issue.input)}`;
    if (issue.expected !== 'never') return 'is required';
    return `is not an option (the options are ${Object.keys(entries).join(', ')})`;
  });
}

/** Returns the clean value, or throws an error that names the place and every wrong option. */
export function parseOptions<T>(schema: Schema<T>, input: unknown, place: string): T {
  const result = v.safeParse(schema, input);
  if (result.success) return result.output;
  const causes = result.issues.map((issue) => {
    const path = v.getDotPath(issue);
    return path ? `${path} ${issue.message}` : issue.message;
  });
  throw new ResilienceConfigError(place, causes.join('; '));
}

const anyDuration = duration(0);

export function parseDuration(value: unknown, place: string): number {
  return parseOptions(anyDuration, value, place);
}

/** Gives the name in lower case, as Node has it. */
export function readHeaderName(value: unknown): string | undefined {
  const name = typeof value === 'string' ? value.trim().toLowerCase() : '';
  return /^[\w!#$%&'*+.^`|~-]+$/.test(name) ? name : undefined;
}

export const headerName = accepting("a header's name", readHeaderName);

/** An option that `false` turns off, which reads as `undefined`. */
export function orOff<T>(schema: Schema<T>): Schema<T | undefined> {
  const off = v.pipe(
    v.unknown(),
    v.transform(() => undefined),
  );
  return v.lazy((input) => (readFlag(input) === false ? off : schema));
}

/** A function whose answer is needed at once: an `async` one would give a promise, always truthy. */
export function syncCallback<F extends (...args: never[]) => unknown>(): Schema<F> {
  return accepting('a function that is not async', (value) =>
    types.isAsyncFunction(value) ? undefined : readFunction<F>(value),
  );
}
