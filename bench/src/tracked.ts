import { AsyncLocalStorage } from 'node:async_hooks';
import { performance } from 'node:perf_hooks';

type Work = (input: number) => Promise<number>;

const calls = new AsyncLocalStorage<{ startedAt: number; tookMs: number }>();

/**
 * Gives a peer's task the two things that each of our calls has and its own lack: an async context,
 * by which nested calls and `currentSignal()` find it, and its duration.
 */
export function tracked(work: Work): Work {
  return async (input) => {
    const call = { startedAt: performance.now(), tookMs: 0 };
    const result = await calls.run(call, work, input);
    call.tookMs = performance.now() - call.startedAt;
    return result;
  };
}
