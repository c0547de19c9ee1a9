import type { QueueCounts, QueueFigures } from './queue.js';
import type { SlotPools } from './slot-pools.js';
import type { Slots } from './slots.js';
import type { PutBacks } from './waiting/put-backs.js';

/** What an in-process queue looks like at this moment. */
export function figuresOf(
  pools: SlotPools,
  slots: Slots,
  putBacks: PutBacks,
  now: number,
): Omit<QueueFigures, 'name' | keyof QueueCounts> {
  const { maxDepth, maxDeferred, key, concurrencyOf } = pools.settings;
  let [waiting, deferred, oldest] = [0, 0, now];
  for (const { depth, room } of pools.crowded) {
    waiting += depth;
    // Deferred calls stand in the same line, behind the first `maxDepth`.
    deferred += Math.min(Math.max(0, depth - maxDepth), maxDeferred);
    for (const first of room?.oldestOfEachLine() ?? []) oldest = Math.min(oldest, first.arrivedAt);
  }
  const stalledMs = Math.round(now - Math.max(oldest, slots.lastStartAt));
  for (const { arrivedAt } of putBacks.entries()) oldest = Math.min(oldest, arrivedAt);
  return {
    durable: false,
    depth: waiting - deferred,
    running: slots.running,
    deferred,
    oldestAgeMs: Math.round(now - oldest),
    concurrency: concurrencyOf ? 0 : (slots.adaptive?.limit ?? pools.limit),
    maxDepth,
    stalledMs,
    meanRunMs: slots.drainRate.meanRunMs,
    ...(key && { keys: pools.keys }),
  };
}
