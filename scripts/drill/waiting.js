import { setTimeout as sleep } from 'node:timers/promises';

export { sleep };

export const atOnce = (count, call) =>
  Promise.all(Array.from({ length: count }, (_, index) => call(index)));

/** Repeats a check until it stops throwing, and gives what it then returns. */
export async function until(check, patienceMs = 10_000) {
  const giveUpAt = performance.now() + patienceMs;
  for (;;) {
    const isLastTry = performance.now() > giveUpAt;
    try {
      return await check();
    } catch (error) {
      if (isLastTry) throw error;
      await sleep(25);
    }
  }
}
