import assert from 'node:assert/strict';
import { callsPerSecond, inRounds } from '../compare.js';
import type { Limiter, Opener, Rule } from './limiters.js';

/** No key in a benchmark comes near it. */
export const ROOMY: Rule = { limit: 1_000_000, windowSeconds: 600 };

export function addresses(count: number): string[] {
  return Array.from({ length: count }, (_, index) =>
    [10, index >> 16, (index >> 8) & 255, index & 255].join('.'),
  );
}

export async function using<T>(
  open: Opener,
  rule: Rule,
  work: (limiter: Limiter) => Promise<T>,
): Promise<T> {
  const limiter = await open(rule);
  try {
    return await work(limiter);
  } finally {
    await limiter.close();
  }
}

/** Under a limit of five, five of one client's eight calls must pass, and another client's one. */
export async function checkAnswers(openers: Record<string, Opener>): Promise<void> {
  for (const [name, open] of Object.entries(openers)) {
    await using(open, { limit: 5, windowSeconds: 60 }, async (limiter) => {
      const keys = [...Array<string>(8).fill('first'), 'second'];
      const calls = keys.map(async (key) => limiter.isAllowed(await limiter.call(key)));
      const outcomes = await Promise.allSettled(calls);
      const passed = outcomes.filter((outcome) => outcome.status === 'fulfilled' && outcome.value);
      assert.equal(passed.length, 6, `${name} gave wrong answers`);
    });
  }
}

/** Takes one sample of each contender in every round. */
export function measureEach(
  openers: Record<string, Opener>,
  rounds: number,
  measure: (open: Opener, name: string) => Promise<number>,
): Promise<Record<string, number[]>> {
  const runs = Object.entries(openers).map(
    ([name, open]) => [name, () => measure(open, name)] as const,
  );
  return inRounds(Object.fromEntries(runs), rounds);
}

/** Makes `calls` decisions that go round the keys, and gives how many that was a second. */
export function decide(limiter: Limiter, keys: string[], calls: number, callers = 1) {
  return callsPerSecond(calls, callers, async (index) => {
    assert.ok(limiter.isAllowed(await limiter.call(keys[index % keys.length] ?? '')));
  });
}
