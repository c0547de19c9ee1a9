import { RedisScript } from '../../../redis/redis-script.js';
import { BULLMQ_READS, BULLMQ_WRITES, type BullMqScripts } from '../bullmq-internals.js';
import { ADD } from './add.js';
import { INDEXES } from './indexes.js';
import { ORDER } from './order.js';
import { RESULTS } from './results.js';
import { STATE } from './state.js';

/** Gives a `JobStatus` for each id. */
const LOOK_UP = `
expireOverdue()
refill()
forgetFinished()
local notRunning = attended() and 'waiting' or 'stranded'
local found = {}
for i = 2, #ARGV do
  local id = ARGV[i]
  local job = call('HMGET', base .. id, ADDED_AT, STARTS, 'owner')
  local state, text = resultOf(id)
  if not job[1] then state = 'missing'
  elseif not state then state = isRunning(id) and 'running' or notRunning end
  found[i - 1] = { state, text or job[2] or '', job[3] or nil }
end
return answer(found)
`;

/** Gives the id, reason and time of the latest jobs that failed, as many as ARGV[2]. */
const LIST_FAILED = `
forgetFinished()
local found, most = {}, tonumber(ARGV[2])
for _, id in ipairs(latestFinished('failed', 10 * MOST_AT_ONCE)) do
  local job = call('HMGET', base .. id, REASON, ENDED_AT)
  if job[1] and job[1] ~= 'dropped' and job[1] ~= 'expired' then
    found[#found + 1] = { id, job[1], tonumber(job[2]) }
    if #found == most then break end
  end
end
return answer(found)
`;

/** Gives the payload and traits of a job that has failed, and otherwise 0. */
const READ_FAILED = `
forgetFinished()
local id = ARGV[2]
local job = call('HMGET', base .. id, REASON, DATA, NAME, PRIORITY, 'tenant', 'owner', 'idempotencyKey')
if not isFinishedAs('failed', id) or job[1] == 'dropped' or job[1] == 'expired' then return answer(0) end
return answer({ job[2], cjson.encode({
  isRetry = true, name = job[3], rank = job[4] == '0' and NORMAL or math.min(job[4], LOWEST),
  tenant = job[5] or nil, owner = job[6] or nil, idempotencyKey = job[7] or nil,
}) })
`;

/** Takes `Withdrawal`s. The details are the ids of the jobs that never started, and now never will. */
const WITHDRAW = `
local unstarted = {}
for i = 2, #ARGV, 2 do
  local id, reason = ARGV[i], ARGV[i + 1]
  if reason ~= 'cancelled' then
    if neverStarted(id) and retire(id, reason == 'left' and 'cancelled' or reason) then
      unstarted[#unstarted + 1] = id
    elseif reason == 'left' then
      call('HDEL', base .. id, 'replyTo')
    end
  elseif call('EXISTS', base .. id) == 1 and not resultOf(id) then
    if isRunning(id) or not retire(id, reason) then
      call('HSET', base .. id, 'cancelled', 1)
      call('PUBLISH', OWN .. 'cancel', id)
    end
  end
end
refill()
forgetFinished()
return answer(unstarted)
`;

/**
 * Takes a worker's mean run time and its `WorkerEvent`s. The details are the started jobs that are
 * already cancelled, and the failed ones of which no caller heard.
 */
const REPORT = `
local started, ended, cancelled, unheard = {}, { completed = {}, failed = {} }, {}, {}
for i = 3, #ARGV, 3 do
  local event, id = ARGV[i], ARGV[i + 1]
  if event == 'started' then
    table.insert(started, id)
    local job = call('HMGET', base .. id, 'answer', 'cancelled')
    if job[1] then call('HDEL', base .. id, 'answer') end
    if job[2] then table.insert(cancelled, id) end
  elseif event == 'answered' then
    if call('EXISTS', base .. id) == 1 then call('HSET', base .. id, 'answer', ARGV[i + 2]) end
    tellCaller(id)
  else
    -- A worker that is above its share, or closing, leaves the slot to another.
    mayHaveWork = true
    if event ~= 'returned' then
      table.insert(ended[event], nextEndTime())
      table.insert(ended[event], id)
      local isHeard = ARGV[i + 2] == 'told' or tellCaller(id)
      if not isHeard and event == 'failed' then table.insert(unheard, id) end
    end
  end
end
if started[1] then noteStarts(started) end
for state, timesAndIds in pairs(ended) do setEndTimes(state, timesAndIds) end
if ARGV[2] ~= '0' then
  shared[2] = ARGV[2]
  call('HSET', SHARED, 'meanRunMs', ARGV[2])
end
refill()
forgetFinished()
return answer({ cancelled, unheard })
`;

/**
 * Does what time alone calls for, and makes up for reports that were lost. A worker gives its id
 * and whether it takes jobs. The details are the oldest waiting job's age, how long no job has
 * started, the number of workers, and the time until an empty queue next needs this.
 */
const UPKEEP = `
local LONGEST_SLEEP_MS = 1800000
local worker, takesJobs = ARGV[2], ARGV[3] == '1'
if takesJobs then
  concurrency = queue.concurrency
  setConcurrency(concurrency)
end
expireOverdue()
refill()
local sleepMs = math.min(forgetFinished() - now, LONGEST_SLEEP_MS)
if forgetEventsBefore(now - queue.keepMs) then sleepMs = math.min(sleepMs, queue.keepMs) end

local noneWaits = countWaiting() == 0 and call('EXISTS', PARKED) == 0
local isIdle = noneWaits and countRunning() == 0
if noneWaits then clearIndexes() end
if takesJobs then call('ZADD', WORKERS, now + (isIdle and 4 * LONGEST_SLEEP_MS or PRESENT_MS), worker)
elseif worker then mayHaveWork = call('ZREM', WORKERS, worker) == 1 or mayHaveWork end
call('ZREMRANGEBYSCORE', WORKERS, 0, now)
if not isIdle then callRoll() end

local oldest = now
local function consider(id)
  local timestamp = id and tonumber(call('HGET', base .. id, ADDED_AT))
  if timestamp and timestamp < oldest then oldest = timestamp end
end
if not noneWaits then
  for rank = 1, LOWEST do consider(waiterAt(arrivalsKey(rank), 0)) end
  for _, id in pairs({ firstsInLine() }) do consider(id) end
end
local stalledMs = now - math.max(oldest, tonumber(shared[3]) or 0)
return answer({ now - oldest, stalledMs, call('ZCARD', WORKERS), math.ceil(sleepMs) })
`;

export type QueueScripts = ReturnType<typeof queueScripts>;

/** Each works on one queue. Its own arguments start at ARGV[2], and it returns `answer(details)`. */
export function queueScripts({ adds, removals }: BullMqScripts) {
  const start = BULLMQ_READS + BULLMQ_WRITES + removals + STATE + INDEXES + ORDER + RESULTS;
  const script = (body: string) => new RedisScript(start + body);
  return {
    add: script(adds + ADD),
    lookUp: script(LOOK_UP),
    listFailed: script(LIST_FAILED),
    readFailed: script(READ_FAILED),
    withdraw: script(WITHDRAW),
    report: script(REPORT),
    upkeep: script(UPKEEP),
  };
}

/** Counts the keys that exist. */
export const COUNT_KEYS = new RedisScript(`return redis.call('EXISTS', unpack(KEYS))`);
