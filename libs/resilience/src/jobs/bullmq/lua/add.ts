import { RECORD_ADD } from '../bullmq-internals.js';

/** Who gives way in a full queue, if not the newcomer: the same as in process. */
const VICTIM = `
local function largestTenant(rank)
  for _ = 1, MOST_AT_ONCE do
    local largest = call('ZRANGE', sizesKey(rank), -1, -1, 'WITHSCORES')
    if not largest[1] then return end
    local jobs = tenantKey(rank, largest[1])
    waiterAt(jobs, 0)
    local size = call('ZCARD', jobs)
    if size == tonumber(largest[2]) then return jobs, size end
    leaveTenant(rank, largest[1], '')
  end
end

local function victimFor(rank, tenant)
  local lowest = LOWEST
  while lowest > rank and not waiterAt(arrivalsKey(lowest), 0) do lowest = lowest - 1 end
  local jobs, size = largestTenant(lowest)
  jobs = jobs or arrivalsKey(lowest)
  if lowest > rank then return waiterAt(jobs, queue.dropOldest and 0 or -1) end
  if not (size and tenant) then return queue.dropOldest and waiterAt(jobs, 0) end
  local ownJobs = tenantKey(rank, tenant)
  waiterAt(ownJobs, 0)
  local lead = size - call('ZCARD', ownJobs)
  if queue.dropOldest then return waiterAt(lead > 0 and jobs or ownJobs, 0) end
  return lead > 1 and waiterAt(jobs, -1)
end
`;

/**
 * Checks the depth and has BullMQ's scripts store the jobs, in one atomic step. It takes runs of
 * jobs with the same traits: the traits, the run's length, then each id and payload. The details
 * are an `Admission` for each job.
 */
export const ADD = `${RECORD_ADD}${VICTIM}
local FULL, ADDED, NOT_FAILED = 0, 1, 2
-- An idempotency key goes with its job. This is for one whose job another tool has removed.
local LONGEST_WAIT_MS = 30 * 86400000

-- The first write must be one that a full Redis refuses.
setConcurrency(queue.concurrency, true)
local sequence = countEverAdded()
expireOverdue()
refill()
local depth = countWaiting()
local waiting, room = depth + call('ZCARD', PARKED), roomInLine(depth)
local places = queue.maxDepth + queue.maxDeferred - waiting
-- They matter only in a queue that these jobs could fill.
if places < #ARGV / 2 then places = places + spareSlots() end
if waiting == 0 and countRunning() == 0 then
  mustWake = true
  callRoll()
end

local function store(id, payload, traits)
  sequence = sequence + 1
  local add = ranked and bullmq.addPrioritizedJob or bullmq.addStandardJob
  if traits.addAlike then
    traits.addAlike(id, payload)
  elseif traits.count > 2 then
    traits.addAlike = recordAdd(add, id, traits.name, payload, traits.options)
  else
    add(describeJob(id, traits.name, now), payload, traits.options)
  end
  if traits.fields[1] then call('HSET', base .. id, unpack(traits.fields)) end
  if traits.idempotencyKey then
    call('SET', IDEMPOTENT .. traits.idempotencyKey, id, 'PX', queue.keepMs + LONGEST_WAIT_MS)
  end
  call('ZADD', traits.arrivals, string.format('%d', sequence), id)
  if traits.maxWaitMs then call('ZADD', DEADLINES, string.format('%d', now + traits.maxWaitMs), id) end
  local score = traits.tenant and joinTenant(id, traits.rank, traits.tenant, sequence)
    or traits.rank * PRIORITY_SPAN + sequence % PRIORITY_SPAN
  if room > 0 then
    room, mayHaveWork = room - 1, true
    if ranked then putInLine(id, score) end
  else
    takeOutOfLine(id, 1)
    call('ZADD', PARKED, score, id)
  end
end

local function makePlace(traits)
  local victim = victimFor(traits.rank, traits.tenant)
  if not (victim and retire(victim, 'dropped')) then return false end
  refill()
  room = roomInLine()
  return true
end

local function admit(id, payload, traits)
  if traits.isRetry then
    if not isFinishedAs('failed', id) then return NOT_FAILED end
  elseif traits.idempotencyKey then
    forgetFinished()
    local first = call('GET', IDEMPOTENT .. traits.idempotencyKey)
    if first and call('EXISTS', base .. first) == 1 then return first end
  end
  traits.isFull = traits.isFull or not (places > 0 or makePlace(traits))
  if traits.isFull then return FULL end
  if traits.isRetry then removeJob(id) end
  places = places - 1
  store(id, payload, traits)
  return ADDED
end

local function readTraits(text, count)
  local traits = cjson.decode(text)
  traits.count = tonumber(count)
  if not ranked and (traits.tenant or traits.rank ~= NORMAL) then startRanking() end
  local options = { attempts = queue.attempts, priority = ranked and traits.rank or nil }
  if queue.attempts > 1 then options.backoff = { type = 'breakwater' } end
  traits.options, traits.arrivals, traits.fields = cmsgpack.pack(options), arrivalsKey(traits.rank), {}
  for _, name in ipairs({ 'tenant', 'replyTo', 'owner', 'idempotencyKey' }) do
    if traits[name] then
      table.insert(traits.fields, name)
      table.insert(traits.fields, traits[name])
    end
  end
  return traits
end

local admissions, at = {}, 2
while ARGV[at] do
  local traits, last = readTraits(ARGV[at], ARGV[at + 1]), at + 2 * ARGV[at + 1]
  for i = at + 2, last, 2 do admissions[#admissions + 1] = admit(ARGV[i], ARGV[i + 1], traits) end
  at = last + 2
end
countRepeats()
refill()
if retired[1] then forgetFinished() end
return answer(admissions)
`;
