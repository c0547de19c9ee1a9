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
  local function countBy(time) return countFinished('completed', time) + countFinished('failed', time) end
  local due = math.max(countBy('+inf') - queue.keepCount, countBy(now - queue.keepMs))
  local count, taken = math.min(due, MOST_AT_ONCE), { completed = 0, failed = 0 }
  local oldest = { completed = oldestFinished('completed', count + 1), failed = oldestFinished('failed', count + 1) }
  local function nextTime(state) return tonumber(oldest[state][2 * taken[state] + 2]) or math.huge end
  for _ = 1, count do
    local state = nextTime('failed') < nextTime('completed') and 'failed' or 'completed'
    local idempotencyKey = call('HGET', base .. oldest[state][2 * taken[state] + 1], 'idempotencyKey')
    if idempotencyKey then call('DEL', IDEMPOTENT .. idempotencyKey) end
    taken[state] = taken[state] + 1
  end
  for state, some in pairs(taken) do
    if some > 0 then removeOldest(some, state) end
  end
  return due > count and now or math.min(nextTime('completed'), nextTime('failed')) + queue.keepMs
end
`;
