import assert from 'node:assert/strict';
import { RateLimitedError } from 'nestjs-breakwater';

export interface Rule {
  limit: number;
  windowSeconds: number;
}

/** A limiter behind its own public call, with no wrapper that it would be charged for. */
export interface Contender<Answer = unknown> {
  /** It may reject to refuse. */
  call(key: string): Answer | Promise<Answer>;
  isAllowed(answer: Answer): boolean;
  close(): unknown;
}

export type Opener = (rule: Rule) => Contender | Promise<Contender>;

export async function using<T>(
  open: Opener,
  rule: Rule,
  work: (contender: Contender) => Promise<T>,
): Promise<T> {
  const contender = await open(rule);
  try {
    return await work(contender);
  } finally {
    await contender.close();
  }
}

export async function passes(contender: Contender, key: string): Promise<boolean> {
  try {
    return contender.isAllowed(await contender.call(key));
  } catch (refusal) {
    if (refusal instanceof Error && !(refusal instanceof RateLimitedError)) throw refusal;
    return false;
  }
}

export async function checkAnswers(openers: Record<string, Opener>): Promise<void> {
  for (const [name, open] of Object.entries(openers)) {
    await using(open, { limit: 5, windowSeconds: 1 }, async (contender) => {
      const calls = [...Array<string>(8).fill('ann'), 'bob'].map((key) => passes(contender, key));
      const passed = (await Promise.all(calls)).filter(Boolean);
      assert.equal(passed.length, 6, `${name} gave wrong answers`);
    });
  }
}

export const KEY_KINDS = {
  addresses: (index: number) => [10, index >> 16, (index >> 8) & 255, index & 255].join('.'),
  'IPv6 addresses': (index: number) =>
    ['2001:db8:1', index.toString(16), '8a2e:370:7334:1'].join(':'),
  ids: (index: number) => ['user', index].join('-'),
};

export function keysOf(kind: keyof typeof KEY_KINDS, count: number): string[] {
  return Array.from({ length: count }, (_, index) => KEY_KINDS[kind](index));
}

/** Clients do not come back in the order they first came, which is a Map's order in memory. */
export function reordered(keys: string[]): string[] {
  return keys.map((_, index) => keys[(index * 104_729) % keys.length] ?? '');
}
