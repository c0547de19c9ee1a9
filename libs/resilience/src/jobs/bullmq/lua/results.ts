/** How jobs end without running, how their callers hear of any result, and what is kept after. */
export const RESULTS = `
-- The state and text of a job that has its answer; otherwise nothing.
local function resultOf(id)
  local job = call('HMGET', base .. id, 'finishedOn', 'returnvalue', 'failedReason', 'answer')
  if job[1] then
    if call('ZSCORE', COMPLETED, id) then return 'completed', job[2] end
    return 'failed', job[3] or ''
  end
  if job[4] then return string.match(job[4], '^(%a+) (.*)$') end
end

-- Gives whether a caller listens. A Cluster node counts only its own listeners, so there it may.
local function tellCaller(id)
  local channel = call('HGET', base .. id, 'replyTo')
  if not channel then return false end
  local state, text = resultOf(id)
  return not state or call('PUBLISH', OWN .. channel, id .. ' ' .. state .. ' ' .. text) > 0
    or string.sub(base, -2) == '}:'
end

-- Redis's time, with a fraction that keeps the order of results within a millisecond.
local endedAt = now + clock[2] % 1000 / 1000
local function nextEndTime()
  endedAt = endedAt + 0.001
  return endedAt
end

-- Ends a waiting job as 'dropped', 'expired' or 'cancelled'. False if it is not waiting.
local function retire(id, reason)
  unindex(id)
  if call('ZREM', PARKED, id) == 0 and not pull(id, -1) then return false end
  call('HSET', base .. id, 'failedReason', reason, 'finishedOn', now)
  call('ZADD', FAILED, nextEndTime(), id)
  call('XADD', EVENTS, '*', 'event', 'failed', 'jobId', id, 'failedReason', reason, 'prev', 'waiting')
  retired[#retired + 1] = { id, reason, tellCaller(id) and 1 or 0 }
  return true
end

local function expireOverdue()
  for _, id in ipairs(call('ZRANGEBYSCORE', DEADLINES, 0, now, 'LIMIT', 0, MOST_AT_ONCE)) do
    if neverStarted(id) then retire(id, 'expired') else call('ZREM', DEADLINES, id) end
  end
end

-- BullMQ's own retention counts completed and failed jobs apart, and stops when the queue is idle.
-- Gives the time at which the next job is to be forgotten.
local function forgetFinished()
  local kept = call('ZCARD', COMPLETED) + call('ZCARD', FAILED)
  for _ = 1, MOST_AT_ONCE do
    if kept == 0 then return math.huge end
    local key, oldest = COMPLETED, call('ZRANGE', COMPLETED, 0, 0, 'WITHSCORES')
    local failed = call('ZRANGE', FAILED, 0, 0, 'WITHSCORES')
    if not oldest[1] or (failed[1] and tonumber(failed[2]) < tonumber(oldest[2])) then
      key, oldest = FAILED, failed
    end
    local dueAt = oldest[2] + queue.keepMs
    if kept <= queue.keepCount and dueAt > now then return dueAt end
    local idempotencyKey = call('HGET', base .. oldest[1], 'idempotencyKey')
    if idempotencyKey then call('DEL', IDEMPOTENT .. idempotencyKey) end
    call('ZREM', key, oldest[1])
    call('DEL', base .. oldest[1], base .. oldest[1] .. ':logs')
    kept = kept - 1
  end
  return now
end
`;
