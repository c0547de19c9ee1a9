import type { Queue } from 'bullmq';
import { ResilienceConfigError } from '../core/config-error.js';
import { digest } from '../core/digest.js';
import { OverloadedError } from '../core/errors.js';
import { parseOptions, wholeNumber, type Numeric } from '../core/option-schemas.js';
import {
  baseClassOf,
  BULLMQ_READS,
  clientOf,
  createJobsThrough,
  divertAdds,
  readScripts,
  type AddCall,
} from '../jobs/bullmq/bullmq-internals.js';
import { jobBatcher, weightOf } from '../jobs/bullmq/job-batcher.js';

const PLACE = 'limitDepth';
const NUMBER_BYTES = 4;

/**
 * Takes the limit and the groups of jobs that `encode` wrote. Gives each group's ids, or 0 if it
 * does not fit whole.
 */
const ADD_WITHIN_DEPTH = `
local maxDepth, bytes, at = tonumber(ARGV[1]), ARGV[2], 1

local function readGroup()
  local jobs, count = {}
  count, at = struct.unpack('>I4', bytes, at)
  for i = 1, count do
    local job = {}
    job.script, job.description, job.data, job.options, at = struct.unpack('>I4c0I4c0I4c0I4c0', bytes, at)
    jobs[i] = job
  end
  return jobs
end

-- A duplicate takes no place, whether its original is in the queue or earlier in the group.
local function countNew(jobs)
  local count, taken = 0, {}
  for _, job in ipairs(jobs) do
    local identities, isNew = identitiesOf(job.description), true
    for _, key in ipairs(identities) do
      if taken[key] or call('EXISTS', key) == 1 then isNew = false end
    end
    if isNew then
      count = count + 1
      for _, key in ipairs(identities) do taken[key] = true end
    end
  end
  return count
end

local room, replies = 0, {}
while at <= #bytes do
  local jobs = readGroup()
  local needed, ids = #jobs, 0
  -- Earlier duplicates were counted as new, so there may be more room than it seems.
  if needed > room then room = math.max(maxDepth - countWaiting(), 0) end
  if needed > room then needed = countNew(jobs) end
  if needed <= room then
    room, ids = room - needed, {}
    for i, job in ipairs(jobs) do ids[i] = bullmq[job.script](job.description, job.data, job.options) end
  end
  table.insert(replies, ids)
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
  createJobsThrough(original, () => (twin ??= boundedTwinOf(original, client, limit)));
  return queue;
}

/**
 * All jobs travel in one argument, since some servers take only a few thousand. A group starts with
 * its number of jobs, and each part of a job with its length.
 */
function encode(groups: Group[]): Buffer {
  let size = groups.length * NUMBER_BYTES;
  for (const part of groups.flatMap(({ calls }) => calls.flat())) {
    size += NUMBER_BYTES + Buffer.byteLength(part);
  }
  const bytes = Buffer.allocUnsafe(size);
  let at = 0;
  for (const { calls } of groups) {
    at = bytes.writeUInt32BE(calls.length, at);
    for (const part of calls.flat()) {
      const start = at + NUMBER_BYTES;
      const length = typeof part === 'string' ? bytes.write(part, start) : part.copy(bytes, start);
      at = bytes.writeUInt32BE(length, at) + length;
    }
  }
  return bytes;
}

async function boundedTwinOf(
  queue: Queue,
  connecting: NonNullable<ReturnType<typeof clientOf>>,
  maxDepth: number,
): Promise<Queue> {
  const { adds } = await readScripts(baseClassOf(queue), PLACE);
  const client = await connecting;
  const lua = BULLMQ_READS + adds + ADD_WITHIN_DEPTH;
  const command = `breakwaterAdd:${digest(lua)}`;
  client.defineCommand(command, { numberOfKeys: 1, lua });

  const batches = jobBatcher<Group>(async (groups) => {
    try {
      const args = [queue.toKey(''), maxDepth, encode(groups)];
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
  return divertAdds(queue, client, (calls) => {
    const size = calls.reduce((sum, [, , data]) => sum + data.length, 0);
    return new Promise((resolve, reject) => {
      batches.add({ calls, resolve, reject }, weightOf(size));
    });
  });
}
