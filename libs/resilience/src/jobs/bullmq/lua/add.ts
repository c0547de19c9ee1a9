import {
  KEPT_SHARE,
  SMALL_TENANT_SHARE,
} from '../../../policies/backpressure/waiting/kept-room.js';

/** Has BullMQ's scripts store a job, and gives it its place. `traits` are `JobTraits`. */
export const STORE = `
-- An idempotency key goes with its job. This is for one whose job another tool has removed.
local LONGEST_WAIT_MS = 30 * DAY_MS
local OWN_FIELDS = { 'tenant', 'concurrency', 'replyTo', 'owner', 'idempotencyKey' }

local function addToBullMq(id, payload, traits)
  startRankingFor(traits.rank, traits.tenant)
  local options = { attempts = queue.attempts, priority = ranked and traits.rank or nil, delay = traits.delayMs }
  if queue.attempts > 1 then options.backoff = { type = 'breakwater' } end
  local add = bullmq.addStandardJob
  if traits.delayMs then add = bullmq.addDelayedJob elseif ranked then add = bullmq.addPrioritizedJob end
  lastArrival = (lastArrival or countEverAdded()) + 1
  add(describeJob(id, traits.name, now), payload, cmsgpack.pack(options))
end

local function store(id, payload, traits, isParked)
  addToBullMq(id, payload, traits)
  for _, field in ipairs(OWN_FIELDS) do
    if traits[field] then call('HSET', base .. id, field, traits[field]) end
  end
  local delayMs = traits.delayMs or 0
  if traits.idempotencyKey then
    call('SET', IDEMPOTENT .. traits.idempotencyKey, id, 'PX', delayMs + queue.keepMs + LONGEST_WAIT_MS)
  end
  if traits.maxWaitMs then call('ZADD', DEADLINES, now + delayMs + traits.maxWaitMs, id) end

  if traits.delayMs then
    noteDelay(id, traits.tenant, now + delayMs)
  elseif queue.keyed and traits.tenant then
    takeOutOfLine(id, 1)
    holdForKey(id, traits.rank, traits.tenant)
  else
    local score = takeTurn(id, traits.rank, traits.tenant, lastArrival)
    if isParked then
      takeOutOfLine(id, 1)
      call('ZADD', PARKED, score, id)
    else
      if ranked then putInLine(id, score) end
      mayHaveWork = true
    end
  end
end

-- The payload and traits with which a failed job is stored anew, as one that nobody awaits.
local function storedJob(id)
  local payload, name, concurrency, owner, idempotencyKey =
    unpack(call('HMGET', base .. id, DATA, NAME, 'concurrency', 'owner', 'idempotencyKey'))
  local rank, tenant = rankAndTenantOf(id)
  return payload, {
    name = name, rank = rank, tenant = tenant or nil, concurrency = concurrency or nil,
    owner = owner or nil, idempotencyKey = idempotencyKey or nil,
  }
end
`;

/** Who gives way in a full queue, and who may use the last places: the same as in process. */
const FAIRNESS = `
local function largestTenant(rank)
  for _ = 1, MOST_AT_ONCE do
    local tenant, noted = unpack(call('ZRANGE', sizesKey(rank), -1, -1, 'WITHSCORES'))
    if not tenant then return end
    local size = countWaitersIn(laneKey(rank, tenant))
    if size == tonumber(noted) then return laneKey(rank, tenant), size end
    noteLaneSize(rank, tenant)
  end
end

local function victimFor(rank, tenant)
  local lowest = LOWEST
  while lowest > rank and not waiterAt(arrivalsKey(lowest), 0) do lowest = lowest - 1 end
  local jobs, size = largestTenant(lowest)
  jobs = jobs or arrivalsKey(lowest)
  if lowest > rank then return waiterAt(jobs, queue.dropOldest and 0 or -1) end
  if not (size and tenant) then return queue.dropOldest and waiterAt(jobs, 0) end
  local lead = size - countWaitersIn(laneKey(rank, tenant))
  if queue.dropOldest then return waiterAt(lead > 0 and jobs or laneKey(rank, tenant), 0) end
  return lead > 1 and waiterAt(jobs, -1)
end

-- Only 'drop-oldest' drops an accepted job. A caller can be told, if its job has never run.
local function mayGiveWay(id)
  if call('HEXISTS', base .. id, 'replyTo') == 0 then return queue.dropOldest end
  return neverStarted(id)
end

-- Jobs that cannot give way must leave the last places to tenants that have few.
local function isKeptFromTenant(tenant, free)
  local capacity = queue.maxDepth + queue.maxDeferred
  if queue.dropOldest then free = capacity - countDelayed() end
  if free > math.ceil(capacity * ${KEPT_SHARE}) then return false end
  local own = countWaitersIn(laterKey(tenant))
  if not queue.dropOldest then
    for rank = 1, LOWEST do own = own + countWaitersIn(laneKey(rank, tenant)) end
  end
  return own > 0 and own >= free * ${SMALL_TENANT_SHARE}
end

local function keyHasRoom(traits)
  local key = traits.tenant
  if tonumber(traits.concurrency) == 0 then return false end
  fillKeySlots(key)
  if not traits.delayMs and hasFreeSlot(key, traits.concurrency) then return true end
  return call('ZCARD', heldKey(key)) + countWaitersIn(laterKey(key)) < queue.keyMaxDepth
end
`;

/**
 * Checks the depth and stores the jobs, in one atomic step. It takes each job's id, payload and
 * traits, which are empty if they are those of the job before. The details are `Admission`s.
 */
export const ADD = `${FAIRNESS}
local FULL, ADDED, NOT_FAILED = 0, 1, 2

-- The first write must be one that a full Redis refuses.
setConcurrency(queue.concurrency, true)
catchUp()
local waiting, room = countDepth() + call('ZCARD', PARKED), roomInLine()
local places = queue.maxDepth + queue.maxDeferred - waiting
-- A job that a worker is about to take needs no place, unless delayed jobs have taken them all.
local spare = (queue.maxDepth == 0 or countDelayed() < queue.maxDepth) and spareSlots() or 0
if waiting == 0 and countActive() == 0 then
  mustWake = true
  callRoll()
end

local function findPlace(traits)
  local free = traits.delayMs and places or places + spare
  if queue.keyed then return free > 0 and (not traits.tenant or keyHasRoom(traits)) end
  if traits.tenant and not traits.replyTo and isKeptFromTenant(traits.tenant, free) then return false end
  if free > 0 then return true end
  local victim = victimFor(traits.rank, traits.tenant)
  if not (victim and mayGiveWay(victim) and retire(victim, 'dropped')) then return false end
  refill()
  places, room = places + 1, roomInLine()
  return true
end

local function addIfThereIsRoom(id, payload, traits, isFailed)
  if not findPlace(traits) then return FULL end
  if isFailed then removeJob(id) end
  store(id, payload, traits, room <= 0)
  places, room = places - 1, room - 1
  return ADDED
end

-- The answer for a key that an earlier job has; otherwise nothing. A job that failed runs again.
local function repeatEarlierJob(idempotencyKey)
  forgetFinished()
  local id = call('GET', IDEMPOTENT .. idempotencyKey)
  if not id then return end
  if string.sub(id, 1, #FORGOTTEN) == FORGOTTEN then return string.sub(id, #FORGOTTEN + 1) end
  if call('EXISTS', base .. id) == 0 then return end
  if resultOf(id) ~= 'failed' or not mayRunAgain(id) then return id end
  if isUnfinished(id) then
    -- It has timed out, and its work goes on. The report of its end finds this mark.
    call('HDEL', base .. id, 'answer')
    call('HSET', base .. id, 'again', 1)
    return id
  end
  local payload, traits = storedJob(id)
  return addIfThereIsRoom(id, payload, traits, true) == FULL and FULL or id
end

local function admit(id, payload, traits)
  if traits.isResend and call('EXISTS', base .. id) == 1 then return ADDED end
  if traits.isRetry then
    if not (isFinishedAs('failed', id) and mayRunAgain(id)) then return NOT_FAILED end
    local _, storedTraits = storedJob(id)
    return addIfThereIsRoom(id, payload, storedTraits, true)
  end
  return traits.idempotencyKey and repeatEarlierJob(traits.idempotencyKey) or addIfThereIsRoom(id, payload, traits)
end

local admissions, traits = {}
for i = 2, #ARGV, 3 do
  if ARGV[i + 2] ~= '' then traits = cjson.decode(ARGV[i + 2]) end
  table.insert(admissions, admit(ARGV[i], ARGV[i + 1], traits))
end
refill()
if retired[1] then forgetFinished() end
return answer(admissions)
`;
