import { queueScript } from './queue-script.js';

/**
 * Does what time alone calls for, and makes up for reports that were lost. A worker gives its id and
 * how long it counts as present. The details are the oldest waiting job's age and the number of
 * workers.
 */
export const UPKEEP = queueScript(`
local worker, presentMs = ARGV[2], tonumber(ARGV[3])
if worker and presentMs > 0 then
  meta[3] = queue.concurrency
  call('HSET', META, 'concurrency', queue.concurrency)
  call('ZADD', WORKERS, now + presentMs, worker)
elseif worker then
  call('ZREM', WORKERS, worker)
end
call('ZREMRANGEBYSCORE', WORKERS, 0, now)
expireOverdue()
refill()
forgetFinished()
-- BullMQ's events hold results too.
call('XTRIM', EVENTS, 'MINID', math.max(0, now - queue.keepMs))
-- A worker that stops may take the last wake-up call with it.
mayHaveWork = true
if depth() == 0 and call('EXISTS', PARKED) == 0 then clearIndexes() end

local oldest = now
local function consider(id)
  local timestamp = id and tonumber(call('HGET', base .. id, 'timestamp'))
  if timestamp and timestamp < oldest then oldest = timestamp end
end
for rank = 1, LOWEST do consider(waiterAt(arrivalsKey(rank), 0)) end
consider(call('LINDEX', WAIT, -1))
consider(call('ZRANGE', PRIORITIZED, 0, 0)[1])
consider(call('ZRANGE', DELAYED, 0, 0)[1])
return answer({ now - oldest, call('ZCARD', WORKERS) })
`);
