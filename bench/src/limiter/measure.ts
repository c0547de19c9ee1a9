import assert from 'node:assert/strict';
import { inRounds, type Row } from '../compare.js';
import { checkAnswers, using, type Contender, type Opener, type Rule } from './contender.js';

/** No key in a benchmark comes near it. */
export const ROOMY: Rule = { limit: 1_000_000, windowSeconds: 600 };

/** Checks every contender's answers, then measures a fresh one of each in every round. */
export async function measureEach<Sample>(
  openers: Record<string, Opener>,
  rule: Rule,
  rounds: number,
  measure: (contender: Contender) => Promise<Sample>,
): Promise<Record<string, Sample[]>> {
  await checkAnswers(openers);
  const runs = Object.entries(openers).map(
    ([name, open]) => [name, () => using(open, rule, measure)] as const,
  );
  return inRounds(Object.fromEntries(runs), rounds);
}

/** Awaits `calls` calls, from `callers` loops that go round the keys. */
export async function callAll(
  contender: Contender,
  keys: string[],
  calls: number,
  callers = 1,
): Promise<void> {
  let next = 0;
  const caller = async (): Promise<void> => {
    let answer: unknown;
    while (next < calls) answer = await contender.call(keys[next++ % keys.length] ?? '');
    assert.ok(contender.isAllowed(answer));
  };
  await Promise.all(Array.from({ length: callers }, caller));
}

/**
 * A forced collection discards optimised code. Compiling it again takes time, not calls, so every
 * contender gets the same time for it.
 */
export async function warmUp(work: () => Promise<unknown>, ms = 300): Promise<void> {
  const until = performance.now() + ms;
  while (performance.now() < until) await work();
}

export async function cpuNanoseconds(work: () => Promise<unknown>): Promise<number> {
  const before = process.cpuUsage();
  await work();
  const { user, system } = process.cpuUsage(before);
  return (user + system) * 1000;
}

/** Heap and buffers in use, once garbage is gone. */
export async function bytesInUse(): Promise<number> {
  for (let pass = 0; pass < 3; pass++) {
    globalThis.gc?.();
    await new Promise(setImmediate);
  }
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return heapUsed + arrayBuffers;
}

/** Folds rows that differ only by algorithm. */
export function worstOf(rows: Row[]): Row {
  const worst = rows.reduce((a, b) => (b.ratio < a.ratio ? b : a));
  return rows.length > 1 ? { ...worst, case: `${worst.case} (worst of ${rows.length})` } : worst;
}
