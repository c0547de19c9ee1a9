const numbers = new Intl.NumberFormat('en', { maximumSignificantDigits: 3, notation: 'compact' });

export function amount(value: number | undefined): string {
  return numbers.format(value ?? 0);
}

export function time(ms: number): string {
  return ms < 1000 ? `${Math.round(ms)} ms` : `${amount(ms / 1000)} s`;
}

export function percent(share: number): string {
  return `${Math.round(share * 100)}%`;
}

export function megabytes(bytes: number): string {
  return `${Math.round(bytes / 2 ** 20)} MiB`;
}
