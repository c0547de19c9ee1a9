import type { Job, Queue } from 'bullmq';
import { ResilienceConfigError } from '../core/config-error.js';
import { digest } from '../core/digest.js';
import { OverloadedError } from '../core/errors.js';
import { parseOptions, wholeNumber, type Numeric } from '../core/option-schemas.js';
import { BatchSender } from '../jobs/bullmq/batch-sender.js';
import {
  BULLMQ_READS,
  clientOf,
  divertAdds,
  readScripts,
  type AddCall,
} from '../jobs/bullmq/bullmq-internals.js';

const PLACE = 'limitDepth';

/**
 * Takes the limit, then groups of jobs: the size of each, then its calls. Gives each group's ids,
 * or 0 if it does not fit whole.
 */
const ADD_WITHIN_DEPTH = `
local maxDepth, at, replies = tonumber(ARGV[1]), 2, {}
local room, decoded = 0, {}

-- Bytes come as Latin-1 text, since ioredis copies all of a command that holds a Buffer.
local function toByte(high, low) return string.char((high:byte() - 194) * 64 + low:byte()) end
local function bytesAt(index)
  local text = ARGV[index]
  decoded[text] = decoded[text] or text:gsub('([\\194\\195])(.)', toByte)
  return decoded[text]
end

while ARGV[at] do
  local needed = tonumber(ARGV[at])
  local first, last = at + 1, at + 4 * needed
  -- A duplicate takes no place, so the running count may be too low.
  if needed > room then room = math.max(maxDepth - countWaiting(), 0) end
  if needed > room then
    for i = first, last, 4 do
      if isDuplicate(bytesAt(i + 1)) then needed = needed - 1 end
    end
  end
  local ids = 0
  if needed <= room then
    room, ids = room - needed, {}
    for i = first, last, 4 do
      ids[#ids + 1] = bullmq[ARGV[i]](bytesAt(i + 1), ARGV[i + 2], bytesAt(i + 3))
    end
  end
  replies[#replies + 1] = ids
  at = last + 1
end
return replies`;

interface Group {
  readonly calls: AddCall[];
  resolve(ids: unknown[]): void;
  reject(error: unknown): void;
}

/** The part of a BullMQ `Queue` that is the same in versions 5 and 6, whatever its jobs' types. */
export interface BullMqQueue {
  readonly name: string;
  add(...args: never[]): Promise<unknown>;
  addBulk(...args: never[]): Promise<unknown>;
}

const depthSchema = wholeNumber(1);

/**
 * Bounds how many jobs may wait in a BullMQ queue of your own, exactly and across all instances.
 * `add` and `addBulk` then reject with `queue_full`, which a route answers with 503. A bulk is added
 * whole or not at all. Call it again to change the limit.
 *
 * @returns The same queue.
 * @example
 * const emails = limitDepth(new Queue('emails', { connection }), 10_000);
 */
export function limitDepth<Q extends BullMqQueue>(queue: Q, maxDepth: Numeric): Q {
  const limit = parseOptions(depthSchema, maxDepth, `${PLACE}: maxDepth`);
  const original = queue as unknown as Queue;
  const client =
    typeof (queue as Partial<Q> | undefined)?.addBulk === 'function' && clientOf(original);
  if (!client) throw new ResilienceConfigError(PLACE, 'needs a BullMQ Queue that is on Redis');
  // A failed connection is the queue's own to report, and each add rejects with it.
  client.catch(() => undefined);

  let twin: Promise<Queue> | undefined;
  const bounded = (): Promise<Queue> => (twin ??= boundedTwinOf(original, client, limit));
  return Object.assign(queue, {
    add: async (...args: Parameters<Queue['add']>) => (await bounded()).add(...args),
    addBulk: async (...args: Parameters<Queue['addBulk']>) => (await bounded()).addBulk(...args),
  });
}

async function boundedTwinOf(
  queue: Queue,
  connecting: NonNullable<ReturnType<typeof clientOf>>,
  maxDepth: number,
): Promise<Queue> {
  const { adds } = await readScripts(queue.constructor as typeof Queue, PLACE);
  const client = await connecting;
  const lua = BULLMQ_READS + adds + ADD_WITHIN_DEPTH;
  const command = `breakwaterAdd:${digest(lua)}`;
  client.defineCommand(command, { numberOfKeys: 1, lua });

  const batches = new BatchSender<Group>(async (groups) => {
    const args: unknown[] = [queue.toKey(''), maxDepth];
    for (const { calls } of groups) {
      args.push(calls.length);
      for (const [script, description, data, options] of calls) {
        args.push(script, description.toString('latin1'), data, options.toString('latin1'));
      }
    }
    try {
      const replies = (await client.runCommand(command, args)) as (unknown[] | 0)[];
      groups.forEach((group, index) => {
        const ids = replies[index];
        if (Array.isArray(ids)) group.resolve(ids);
        else group.reject(new OverloadedError('queue_full', queue.name));
      });
    } catch (error) {
      for (const group of groups) group.reject(error);
    }
  });
  const twin = divertAdds(queue, client, (calls) => {
    const size = calls.reduce((sum, [, , data]) => sum + data.length, 0);
    return new Promise((resolve, reject) => {
      batches.add({ calls, resolve, reject }, size);
    });
  });
  return twin.on('waiting', (job: Job) => queue.emit('waiting', job));
}
