/** How jobs end without running, how their callers hear of any result, and what is kept after. */
export const RESULTS = `
-- The state and text of a job that has its answer; otherwise nothing.
local function resultOf(id)
  local job = call('HMGET', base .. id, ENDED_AT, RESULT, REASON, 'answer')
  if job[1] then
    if isFinishedAs('completed', id) then return 'completed', job[2] end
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
  if call('ZREM', PARKED, id) == 0 and not takeOutOfLine(id, -1) then return false end
  failUnstarted(id, reason, nextEndTime())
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
  local excess = countFinished('completed') + countFinished('failed') - queue.keepCount
  local due, dueAt = { completed = 0, failed = 0 }
  local oldest = { completed = finishedAt('completed', 0), failed = finishedAt('failed', 0) }
  for count = 1, MOST_AT_ONCE do
    local state = oldest.failed.time < oldest.completed.time and 'failed' or 'completed'
    dueAt = oldest[state].time + queue.keepMs
    if count > excess and dueAt > now then break end
    local idempotencyKey = call('HGET', base .. oldest[state].id, 'idempotencyKey')
    if idempotencyKey then call('DEL', IDEMPOTENT .. idempotencyKey) end
    due[state] = due[state] + 1
    oldest[state], dueAt = finishedAt(state, due[state]), now
  end
  for state, count in pairs(due) do
    if count > 0 then removeOldest(count, state) end
  end
  return dueAt
end
`;
