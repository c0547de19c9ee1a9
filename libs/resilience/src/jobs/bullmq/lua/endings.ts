/** How jobs end without running, how their callers hear of any ending, and what is kept after. */
export const ENDINGS = `
-- The state and text of a job that has its answer; otherwise nothing.
local function endingOf(id)
  local job = call('HMGET', base .. id, 'finishedOn', 'returnvalue', 'failedReason', 'answer')
  if job[1] then
    if call('ZSCORE', COMPLETED, id) then return 'completed', job[2] end
    return 'failed', job[3] or ''
  end
  if job[4] then return string.match(job[4], '^(%a+) (.*)$') end
end

local function tellCaller(id)
  local channel = call('HGET', base .. id, 'replyTo')
  if not channel then return end
  local state, text = endingOf(id)
  if state then call('PUBLISH', OWN .. channel, id .. ' ' .. state .. ' ' .. text) end
end

-- Redis's time, with a fraction that keeps the order of endings within a millisecond.
local endedAt = now + clock[2] % 1000 / 1000
local function nextEnding()
  endedAt = endedAt + 0.001
  return endedAt
end

-- Ends a waiting job as 'dropped', 'expired' or 'cancelled'. False if it is not waiting.
local function retire(id, reason)
  unindex(id)
  if call('ZREM', PRIORITIZED, id) == 0 and call('ZREM', PARKED, id) == 0
    and call('ZREM', DELAYED, id) == 0 and call('LREM', WAIT, -1, id) == 0 then
    return false
  end
  call('HSET', base .. id, 'failedReason', reason, 'finishedOn', now)
  call('ZADD', FAILED, nextEnding(), id)
  emit('failed', 'jobId', id, 'failedReason', reason, 'prev', 'waiting')
  retired[reason] = retired[reason] + 1
  tellCaller(id)
  return true
end

local function expireOverdue()
  for _, id in ipairs(call('ZRANGEBYSCORE', DEADLINES, 0, now, 'LIMIT', 0, MOST_AT_ONCE)) do
    if neverStarted(id) then retire(id, 'expired') else call('ZREM', DEADLINES, id) end
  end
end

-- BullMQ's own retention counts completed and failed jobs apart, and stops when the queue is idle.
local function forgetFinished()
  local kept = call('ZCARD', COMPLETED) + call('ZCARD', FAILED)
  for _ = 1, math.min(kept, MOST_AT_ONCE) do
    local key, oldest = COMPLETED, call('ZRANGE', COMPLETED, 0, 0, 'WITHSCORES')
    local failed = call('ZRANGE', FAILED, 0, 0, 'WITHSCORES')
    if not oldest[1] or (failed[1] and tonumber(failed[2]) < tonumber(oldest[2])) then
      key, oldest = FAILED, failed
    end
    if kept <= queue.keepCount and tonumber(oldest[2]) > now - queue.keepMs then return end
    call('ZREM', key, oldest[1])
    call('DEL', base .. oldest[1], base .. oldest[1] .. ':logs')
    kept = kept - 1
  end
end
`;
