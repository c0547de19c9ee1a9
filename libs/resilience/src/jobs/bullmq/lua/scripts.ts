import { RedisScript } from '../../../redis/redis-script.js';
import { BULLMQ_READS, BULLMQ_WRITES, type BullMqScripts } from '../bullmq-internals.js';
import { ADD, STORE } from './add.js';
import { LINE } from './line.js';
import { RESULTS } from './results.js';
import { STATE } from './state.js';

/** Gives a `JobStatus` as JSON for each id. */
const LOOK_UP = `
catchUp()
forgetFinished()
local notRunning = attended() and 'waiting' or 'stranded'

local function statusOf(id)
  local addedAt, endedAt, starts, attemptsEnded, progress, owner =
    unpack(call('HMGET', base .. id, ADDED_AT, ENDED_AT, STARTS, ATTEMPTS_ENDED, PROGRESS, 'owner'))
  if not addedAt then return { state = 'missing' } end
  local state, text = resultOf(id)
  local isActive = not endedAt and isRunning(id)
  return {
    state = state or (isActive and 'running') or notRunning,
    text = text,
    cancelled = isCancelled(id) and true or nil,
    hasStarted = starts and true or nil,
    attempts = (tonumber(attemptsEnded) or 0) + (isActive and 1 or 0),
    dueAt = dueTimeOf(id) or nil,
    progress = progress or nil,
    owner = owner or nil,
  }
end

local found = {}
for i = 2, #ARGV do table.insert(found, cjson.encode(statusOf(ARGV[i]))) end
return answer(found)
`;

/** Gives the id, reason and time of the latest jobs that may be retried, as many as ARGV[2]. */
const LIST_FAILED = `
forgetFinished()
local found, most = {}, tonumber(ARGV[2])
for _, id in ipairs(latestFinished('failed', 10 * MOST_AT_ONCE)) do
  local reason, endedAt = unpack(call('HMGET', base .. id, REASON, ENDED_AT))
  if reason and mayRunAgain(id) then table.insert(found, { id, reason, tonumber(endedAt) }) end
  if #found == most then break end
end
return answer(found)
`;

/** Gives the payload of a job that has failed, and otherwise 0. */
const READ_FAILED = `
forgetFinished()
local id = ARGV[2]
return answer(isFinishedAs('failed', id) and call('HGET', base .. id, DATA) or 0)
`;

/** Takes `Withdrawal`s. The details are the ids of the jobs on which that had an effect. */
const WITHDRAW = `
local function cancel(id)
  if not isUnfinished(id) or resultOf(id) or isCancelled(id) then return false end
  if isRunning(id) or not retire(id, 'cancelled') then
    call('HSET', base .. id, 'cancelled', 1)
    call('PUBLISH', OWN .. 'cancel', id)
  end
  return true
end

local function withdraw(id, reason)
  if reason == 'cancelled' then return cancel(id) end
  if neverStarted(id) and retire(id, reason == 'left' and 'cancelled' or reason) then return true end
  if reason == 'left' then call('HDEL', base .. id, 'replyTo') end
  return false
end

local withdrawn = {}
for i = 2, #ARGV, 2 do
  if withdraw(ARGV[i], ARGV[i + 1]) then table.insert(withdrawn, ARGV[i]) end
end
refill()
forgetFinished()
return answer(withdrawn)
`;

/**
 * Takes a worker's mean run time and its `WorkerEvent`s. The details are the started jobs that are
 * already cancelled, and the failed ones of which no caller heard.
 */
const REPORT = `
local cancelled, unheard, on = {}, {}, {}

local function leaveSlot(id)
  -- A worker that is above its share, or closing, leaves the slot to another.
  mayHaveWork = true
  local _, tenant = rankAndTenantOf(id)
  if queue.keyed and tenant then freeKeySlot(id, tenant) end
  return tenant
end

function on.started(id)
  noteStart(id)
  call('HSET', SHARED, 'startedAt', now)
  -- These are of an earlier run, whose worker was lost.
  call('HDEL', base .. id, 'answer', 'again')
  if isCancelled(id) then table.insert(cancelled, id) end
end

function on.answered(id, text)
  if call('EXISTS', base .. id) == 1 then call('HSET', base .. id, 'answer', text) end
  tellCaller(id)
end

function on.returned(id)
  local tenant, dueAt = leaveSlot(id), dueTimeOf(id)
  if dueAt then noteDelay(id, tenant, dueAt) end
  if isCancelled(id) then retire(id, 'cancelled') end
end

function on.completed(id, text)
  leaveSlot(id)
  setEndTime('completed', id, nextEndTime())
  if text ~= 'told' then tellCaller(id) end
end

function on.failed(id)
  leaveSlot(id)
  setEndTime('failed', id, nextEndTime())
  if not tellCaller(id) then table.insert(unheard, id) end
  if call('HEXISTS', base .. id, 'again') == 1 and mayRunAgain(id) then
    local payload, traits = storedJob(id)
    removeJob(id)
    store(id, payload, traits)
  end
end

for i = 3, #ARGV, 3 do on[ARGV[i]](ARGV[i + 1], ARGV[i + 2]) end
if ARGV[2] ~= '0' then
  meanRunMs = ARGV[2]
  call('HSET', SHARED, 'meanRunMs', meanRunMs)
end
placeDueJobs()
refill()
forgetFinished()
return answer({ cancelled, unheard })
`;

/**
 * Takes an active job's id, and gives 1 if it has a slot of its key now. BullMQ may have started one
 * that has none, such as one that has just fallen due.
 */
const CLAIM = `
local id = ARGV[2]
-- It was added before the queue had keys.
if isUnfinished(id) then call('HSETNX', base .. id, 'tenant', 'none') end
local _, key = rankAndTenantOf(id)
local hasSlot = not key or hasKeySlot(id, key) or takeKeySlot(id, key)
refill()
return answer(hasSlot and 1 or 0)
`;

/**
 * Does what time alone calls for, and makes up for reports that were lost. A worker gives its id
 * and whether it takes jobs. The details are the oldest ready job's age, how long no job has
 * started, the number of workers, and the time until an empty queue next needs this.
 */
const UPKEEP = `
local LONGEST_SLEEP_MS = 1800000
local worker, takesJobs = ARGV[2], ARGV[3] == '1'

local function notePresence(isIdle)
  if takesJobs then
    call('ZADD', WORKERS, now + (isIdle and 4 * LONGEST_SLEEP_MS or PRESENT_MS), worker)
  elseif worker and call('ZREM', WORKERS, worker) == 1 then
    mayHaveWork = true
  end
  call('ZREMRANGEBYSCORE', WORKERS, 0, now)
  if not isIdle then callRoll() end
end

-- A job that waited for its time counts from then.
local function oldestReadyTime()
  local oldest = scoreAt(HELD, 0) or now
  local function consider(id)
    if not id then return end
    local dueAt, addedAt = unpack(call('HMGET', base .. id, 'dueAt', ADDED_AT))
    oldest = math.min(oldest, tonumber(dueAt or addedAt) or now)
  end
  for rank = 1, LOWEST do consider(waiterAt(arrivalsKey(rank), 0)) end
  for _, id in pairs({ firstsInLine() }) do consider(id) end
  return oldest
end

if takesJobs then
  mostActive = queue.concurrency
  setConcurrency(mostActive)
  -- 0.3.0 kept the jobs that had lent their slots here.
  call('UNLINK', OWN .. 'lent', OWN .. 'returning')
end
checkKeySlots()
catchUp()
local sleepMs = math.min(forgetFinished() - now, LONGEST_SLEEP_MS)
if forgetEventsBefore(now - queue.keepMs) then sleepMs = math.min(sleepMs, queue.keepMs) end

local noneWaits = countDepth() == 0 and call('EXISTS', PARKED) == 0
if noneWaits then clearIndexes() end
notePresence(noneWaits and countActive() == 0)

local oldest = noneWaits and now or oldestReadyTime()
local stalledMs = now - math.max(oldest, tonumber(lastStartAt) or 0)
return answer({ now - oldest, stalledMs, call('ZCARD', WORKERS), math.ceil(sleepMs) })
`;

export type QueueScripts = ReturnType<typeof queueScripts>;

/** Each works on one queue. Its own arguments start at ARGV[2], and it returns `answer(details)`. */
export function queueScripts({ adds, removals }: BullMqScripts) {
  const start = BULLMQ_READS + BULLMQ_WRITES + removals + STATE + LINE + RESULTS;
  const script = (body: string) => new RedisScript(start + body);
  return {
    add: script(adds + STORE + ADD),
    report: script(adds + STORE + REPORT),
    lookUp: script(LOOK_UP),
    listFailed: script(LIST_FAILED),
    readFailed: script(READ_FAILED),
    withdraw: script(WITHDRAW),
    claim: script(CLAIM),
    upkeep: script(UPKEEP),
  };
}

/** Counts the keys that exist. */
export const COUNT_KEYS = new RedisScript(`return redis.call('EXISTS', unpack(KEYS))`);
