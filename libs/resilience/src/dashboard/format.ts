/** Keeps a number and its unit on one line. */
const GLUE = '\u00a0';
const UNITS = [
  ['d', 86_400_000],
  ['h', 3_600_000],
  ['min', 60_000],
  ['s', 1000],
] as const;

const DURATION_OPTION = /Ms$|timeout$|^window$|^after$/i;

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

/** Options as one line. Those that are off are left out, unless somebody has just given them. */
export function describeOptions(options: object, { asGiven = false, prefix = '' } = {}): string {
  const parts = Object.entries(options).map(([key, value]: [string, unknown]) => {
    const name = prefix + key.replace(/Ms$/, '');
    const isOff = value === false || value === Infinity || (value === 0 && key.endsWith('Ms'));
    if (value === undefined || (isOff && !asGiven)) return '';
    if (value === true) return name;
    if (typeof value === 'object')
      return describeOptions(value ?? {}, { asGiven, prefix: `${name}.` });
    if (typeof value === 'function') return `${name}${GLUE}(function)`;
    if (typeof value !== 'number') return `${name}${GLUE}${value as string}`;
    return `${name}${GLUE}${DURATION_OPTION.test(key) ? duration(value) : count(value)}`;
  });
  return parts.filter(Boolean).join(', ');
}
