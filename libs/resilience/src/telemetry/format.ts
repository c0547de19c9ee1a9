import { types } from 'node:util';
import { readDuration, readFlag, readNumber } from '../core/option-schemas.js';

/** Keeps a number and its unit on one line. */
const GLUE = '\u00a0';
const UNITS = [
  ['d', 86_400_000],
  ['h', 3_600_000],
  ['min', 60_000],
  ['s', 1000],
] as const;

const DURATION_OPTION = /(timeout|wait|window|block|after|delay|keep|\.age|backoff(\.m..)?)$/i;
const PERCENTAGE_OPTION = /percentage$/i;

/** Stands for the value of an option that is a function. */
export const VARIES = '(function)';

const exact = new Intl.NumberFormat('en', { maximumFractionDigits: 3 });
const rounded = new Intl.NumberFormat('en', { maximumSignificantDigits: 3 });

export function count(value = 0): string {
  return exact.format(value);
}

export function rate(value = 0): string {
  return value < 100 ? rounded.format(value) : count(Math.round(value));
}

export function outOf(part: number, whole: number): string {
  return `${count(part)}${GLUE}of${GLUE}${count(whole)}`;
}

export function duration(ms: number): string {
  const [unit, unitMs] = UNITS.find(([, unitMs]) => ms >= unitMs) ?? [];
  return unit ? `${rate(ms / unitMs)}${GLUE}${unit}` : `${Math.round(ms)}${GLUE}ms`;
}

export function percent(share: number): string {
  return share > 0 && share < 0.01 ? '<1%' : `${Math.round(share * 100)}%`;
}

export function mebibytes(used: number, limit: number): string {
  return `${outOf(Math.round(used / 2 ** 20), Math.round(limit / 2 ** 20))}${GLUE}MiB`;
}

export function instances(howMany: number): string {
  return `${howMany}${GLUE}${howMany === 1 ? 'instance' : 'instances'}`;
}

export function isDurationOption(name: string): boolean {
  return DURATION_OPTION.test(name);
}

/** Options as one line, such as `limit 5, window 1 min, shadow`. */
export function describeOptions(options: object, prefix = ''): string {
  const parts = Object.entries(options).map(([key, value]: [string, unknown]) => {
    const name = prefix + key;
    if (value === undefined || value === null) return '';
    if (typeof value === 'object' && !types.isDate(value))
      return describeOptions(value, `${name}.`);
    return readFlag(value) ? name : `${name}${GLUE}${describeOption(name, value)}`;
  });
  return parts.filter(Boolean).join(', ');
}

/** One option's value with its unit, however it was typed. */
export function describeOption(name: string, value: unknown): string {
  if (typeof value === 'function') return VARIES;
  if (types.isDate(value)) return value.toISOString();
  const flag = readFlag(value);
  if (flag !== undefined) return flag ? 'true' : 'off';
  const ms = isDurationOption(name) ? readDuration(value, 0) : undefined;
  if (ms !== undefined) return duration(ms);
  const number = readNumber(value);
  if (number === undefined) return String(value).trim();
  return PERCENTAGE_OPTION.test(name) ? `${count(number)}%` : count(number);
}
