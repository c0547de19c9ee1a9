import { queueScript } from './queue-script.js';

/** The twin of `WaitingRoom.victimFor`: who gives way in a full queue, if not the newcomer. */
const VICTIM = `
local function largestLane(rank)
  for _ = 1, MOST_AT_ONCE do
    local largest = call('ZRANGE', sizesKey(rank), -1, -1, 'WITHSCORES')
    if not largest[1] then return end
    local lane = laneKey(rank, largest[1])
    waiterAt(lane, 0)
    local size = call('ZCARD', lane)
    if size == tonumber(largest[2]) then return lane, size end
    leaveLane(rank, largest[1], '')
  end
end

local function victimFor(rank, tenant)
  local lowest = LOWEST
  while lowest > rank and not waiterAt(arrivalsKey(lowest), 0) do lowest = lowest - 1 end
  local lane, size = largestLane(lowest)
  lane = lane or arrivalsKey(lowest)
  if lowest > rank then return waiterAt(lane, queue.dropOldest and 0 or -1) end
  if not (size and tenant) then return queue.dropOldest and waiterAt(lane, 0) end
  local ownLane = laneKey(rank, tenant)
  waiterAt(ownLane, 0)
  local lead = size - call('ZCARD', ownLane)
  if queue.dropOldest then return waiterAt(lead > 0 and lane or ownLane, 0) end
  return lead > 1 and waiterAt(lane, -1)
end
`;

/**
 * Checks the depth and stores jobs as BullMQ's own add does, in one atomic step. After the number of
 * jobs come runs of jobs with the same traits: the traits, the run's length, then each id and
 * payload. The details are one character a job: `1` if it was admitted.
 */
export const ADD = queueScript(`${VICTIM}
-- The first write must be one that a full Redis refuses.
call('HSETNX', META, 'concurrency', queue.concurrency)
local sequence = call('INCRBY', base .. 'id', ARGV[2]) - ARGV[2]
local timestamp = string.format('%d', now)
expireOverdue()
refill()
local waiting, parked = depth(), call('ZCARD', PARKED)
local room = roomInLine()
local places = queue.maxDepth + queue.maxDeferred + spareSlots() - waiting - parked

local function store(id, payload, traits)
  sequence = sequence + 1
  call('HSET', base .. id, 'data', payload, 'timestamp', timestamp, unpack(traits.fields))
  emit('added', 'jobId', id, 'name', traits.name)
  call('ZADD', arrivalsKey(traits.rank), sequence, id)
  if traits.maxWaitMs then call('ZADD', DEADLINES, now + traits.maxWaitMs, id) end
  local score = traits.tenant and joinLane(id, traits.rank, traits.tenant, sequence)
    or traits.rank * RANK_SPAN + sequence % RANK_SPAN
  if room > 0 then
    room = room - 1
    makeReady(id, score)
  else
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

local function readTraits(text)
  local traits = cjson.decode(text)
  if not ranked and (traits.tenant or traits.rank ~= NORMAL) then startRanking() end
  local priority = ranked and traits.rank or 0
  local options = { attempts = queue.attempts, priority = ranked and priority or nil }
  if queue.attempts > 1 then options.backoff = { type = 'breakwater' } end
  local fields = {
    'name', traits.name, 'opts', cjson.encode(options), 'delay', '0', 'priority', tostring(priority),
  }
  for _, name in ipairs({ 'tenant', 'replyTo' }) do
    if traits[name] then
      table.insert(fields, name)
      table.insert(fields, traits[name])
    end
  end
  traits.fields = fields
  return traits
end

local verdicts, at = {}, 3
while ARGV[at] do
  local traits, last = readTraits(ARGV[at]), at + 2 * ARGV[at + 1]
  local admitted = true
  for i = at + 2, last, 2 do
    -- Once a job is refused, so is the rest of its run.
    admitted = admitted and (places > 0 or makePlace(traits))
    if admitted then
      places = places - 1
      store(ARGV[i], ARGV[i + 1], traits)
    end
    verdicts[#verdicts + 1] = admitted and '1' or '0'
  end
  at = last + 2
end
refill()
if retired.dropped + retired.expired > 0 then forgetFinished() end
return answer(table.concat(verdicts))
`);
