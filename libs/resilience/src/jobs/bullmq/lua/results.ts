/** How jobs end without running, how their callers hear of any result, and what is kept after. */
export const RESULTS = `
-- The state and text of a job that has its answer; otherwise nothing.
local function resultOf(id)
  local endedAt, result, reason, earlyAnswer = unpack(call('HMGET', base .. id, ENDED_AT, RESULT, REASON, 'answer'))
  if endedAt then
    if isFinishedAs('completed', id) then return 'completed', result end
    return 'failed', reason or ''
  end
  if earlyAnswer then return string.match(earlyAnswer, '^(%a+) (.*)$') end
end

-- A job that was cancelled as it ran stays so, however its method ends.
local function isCancelled(id)
  local mark, reason = unpack(call('HMGET', base .. id, 'cancelled', REASON))
  return mark or reason == 'cancelled'
end

-- Whether a job that has failed may run again. A caller that waited was told that it never would.
local function mayRunAgain(id)
  local reason, caller = unpack(call('HMGET', base .. id, REASON, 'replyTo'))
  return not isCancelled(id) and not (caller and (reason == 'dropped' or reason == 'expired'))
end

-- Gives whether a caller listens. A Cluster node counts only its own listeners, so there it may.
local function tellCaller(id)
  local channel = call('HGET', base .. id, 'replyTo')
  if not channel then return false end
  local state, text = resultOf(id)
  if not state then return true end
  local isCluster = string.sub(base, -2) == '}:'
  return call('PUBLISH', OWN .. channel, id .. ' ' .. state .. ' ' .. text) > 0 or isCluster
end

-- Redis's time, with a fraction that keeps the order of results within a millisecond.
local lastEndTime = now + clock[2] % 1000 / 1000
local function nextEndTime()
  lastEndTime = lastEndTime + 0.001
  return lastEndTime
end

-- Ends a waiting job as 'dropped', 'expired' or 'cancelled'. False if it is not waiting.
local function retire(id, reason)
  local _, tenant = rankAndTenantOf(id)
  unindex(id)
  local wasWaiting = call('ZREM', PARKED, id) == 1 or (tenant and stopHolding(id, tenant)) or takeOutOfLine(id, -1)
  if not wasWaiting then return false end
  failUnstarted(id, reason, nextEndTime())
  if queue.keyed and tenant then freeKeySlot(id, tenant) end
  table.insert(retired, { id, reason, tellCaller(id) and 1 or 0 })
  return true
end

-- Does what the passing of time calls for.
local function catchUp()
  for _, id in ipairs(call('ZRANGEBYSCORE', DEADLINES, 0, now, 'LIMIT', 0, MOST_AT_ONCE)) do
    if neverStarted(id) then retire(id, 'expired') else call('ZREM', DEADLINES, id) end
  end
  placeDueJobs()
  refill()
end

-- An idempotency key then holds this and the id, when it has outlived its job.
local FORGOTTEN = 'forgotten '

-- Newer jobs may push a job out before its age. Its key stays, unless the job could run again.
local function forgetIdempotencyKey(id, state, forgetAt)
  local key = call('HGET', base .. id, 'idempotencyKey')
  if not key then return end
  if forgetAt <= now or (state == 'failed' and mayRunAgain(id)) then call('DEL', IDEMPOTENT .. key)
  else call('SET', IDEMPOTENT .. key, FORGOTTEN .. id, 'PX', math.ceil(forgetAt - now)) end
end

-- Gives the time at which the next job in this state is to be forgotten.
local function forgetOldest(state)
  local due = math.max(countFinished(state, '+inf') - queue.keepCount, countFinished(state, now - queue.keepMs))
  local count = math.min(due, MOST_AT_ONCE)
  local oldest = oldestFinished(state, count + 1)
  for i = 1, count do forgetIdempotencyKey(oldest[2 * i - 1], state, oldest[2 * i] + queue.keepMs) end
  if count > 0 then removeOldest(count, state) end
  if due > count then return now end
  return (tonumber(oldest[2 * count + 2]) or math.huge) + queue.keepMs
end

-- BullMQ's own retention stops when the queue is idle. Failures are counted apart from successes.
local function forgetFinished()
  return math.min(forgetOldest('completed'), forgetOldest('failed'))
end
`;
