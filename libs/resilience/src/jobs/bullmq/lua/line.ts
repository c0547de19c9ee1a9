/**
 * Indexes of the jobs that wait: by arrival, by deadline, by due time and by tenant. BullMQ takes
 * and removes jobs without telling them, so an entry is checked before it is believed.
 */
const INDEXES = `
local DEADLINES = OWN .. 'deadlines'
local function arrivalsKey(rank) return OWN .. 'arrivals:' .. rank end
local function sizesKey(rank) return OWN .. 'tenants:' .. rank end
local function laneKey(rank, tenant) return OWN .. 'lane:' .. rank .. ':' .. tenant end
local function laterKey(tenant) return LATER .. ':' .. tenant end
local function heldKey(tenant) return HELD .. ':' .. tenant end

local function rankAndTenantOf(id)
  local priority, tenant = unpack(call('HMGET', base .. id, PRIORITY, 'tenant'))
  local rank = tonumber(priority) or 0
  return rank == 0 and NORMAL or math.min(rank, LOWEST), tenant
end

local function isUnfinished(id)
  local addedAt, endedAt = unpack(call('HMGET', base .. id, ADDED_AT, ENDED_AT))
  return addedAt and not endedAt
end

local function isWaiting(id) return isUnfinished(id) and not isRunning(id) end
local function neverStarted(id) return isUnfinished(id) and call('HEXISTS', base .. id, STARTS) == 0 end

local function noteLaneSize(rank, tenant)
  local size = call('ZCARD', laneKey(rank, tenant))
  if size > 0 then call('ZADD', sizesKey(rank), size, tenant)
  else call('ZREM', sizesKey(rank), tenant) end
end

-- Gives the job's rank, and its score if it stood in a tenant's lane.
local function unindex(id)
  local rank, tenant = rankAndTenantOf(id)
  for _, index in ipairs({ arrivalsKey(rank), DEADLINES, LATER }) do call('ZREM', index, id) end
  if not tenant then return rank end
  local score = call('ZSCORE', laneKey(rank, tenant), id)
  call('ZREM', laneKey(rank, tenant), id)
  call('ZREM', laterKey(tenant), id)
  noteLaneSize(rank, tenant)
  return rank, score
end

-- The first (position 0) or last (-1) job of an index that is really still waiting.
local function waiterAt(index, position)
  for _ = 1, MOST_AT_ONCE do
    local id = call('ZRANGE', index, position, position)[1]
    if not id or isWaiting(id) then return id end
    unindex(id)
    call('ZREM', index, id)
  end
end

local function countWaitersIn(index)
  return waiterAt(index, 0) and call('ZCARD', index) or 0
end

-- For an empty queue: forgets jobs that were removed by other tools.
local function clearIndexes()
  for rank = 1, LOWEST do
    local tenants = call('ZPOPMIN', sizesKey(rank), MOST_AT_ONCE)
    for i = 1, #tenants, 2 do call('UNLINK', laneKey(rank, tenants[i])) end
    call('UNLINK', arrivalsKey(rank))
  end
  call('UNLINK', DEADLINES, LATER)
end
`;

/**
 * The order of the jobs that are ready. A queue uses BullMQ's plain list until it sees a priority
 * or a tenant, and its sorted set after.
 */
const TURNS = `
-- A score's fraction can tell this many arrivals apart.
local ARRIVALS_IN_ROUND = 0x20000
local lastArrival

-- BullMQ serves its list before any priority, so the list's jobs must move.
local function startRankingFor(rank, tenant)
  if ranked or (rank == NORMAL and not tenant) then return end
  ranked = true
  call('HSET', SHARED, 'ranked', 1)
  prioritizeAll(NORMAL * PRIORITY_SPAN)
end

local function scoreInOrder(rank, arrival) return rank * PRIORITY_SPAN + arrival % PRIORITY_SPAN end

-- Indexes a job that is ready, and gives its score. A tenant's job goes in the round after its last,
-- and never in the round being served. The fraction keeps the order of arrival within a round.
local function takeTurn(id, rank, tenant, arrival)
  call('ZADD', arrivalsKey(rank), arrival, id)
  if not tenant then return scoreInOrder(rank, arrival) end
  local served = tonumber(call('HGET', SHARED, 'round' .. rank)) or rank * PRIORITY_SPAN
  local round = math.floor(math.max(scoreAt(laneKey(rank, tenant), -1) or 0, served)) + 1
  local score = round + arrival % ARRIVALS_IN_ROUND / ARRIVALS_IN_ROUND
  call('ZADD', laneKey(rank, tenant), score, id)
  noteLaneSize(rank, tenant)
  return score
end

local function nextArrival()
  lastArrival = countOneMoreAdded()
  return lastArrival
end

-- For a job that has waited elsewhere.
local function joinLine(id, rank, tenant)
  startRankingFor(rank, tenant)
  local score = takeTurn(id, rank, tenant, nextArrival())
  putInLine(id, ranked and score)
  mayHaveWork = true
end

local function noteStart(id)
  local rank, score = unindex(id)
  if score then call('HSET', SHARED, 'round' .. rank, score) end
end

-- How many more jobs fit in BullMQ's keys. Delayed jobs may fill maxDepth, but must idle no slot.
local function roomInLine()
  local room = queue.maxDepth - countDepth()
  if queue.maxDepth > 0 and countDelayed() == 0 then return room end
  return math.max(room, spareSlots() - countInLine())
end

-- Parked jobs join as room appears, and change places with any that rank below them.
local function refill()
  -- When BullMQ 5 resumes a queue, it overwrites the list.
  if call('EXISTS', PARKED) == 0 or (paused and not ranked) then return end
  local room = roomInLine()
  for _ = 1, MOST_AT_ONCE do
    local best, bestScore = unpack(call('ZRANGE', PARKED, 0, 0, 'WITHSCORES'))
    if not best then return end
    if call('EXISTS', base .. best) == 1 then
      if room > 0 then
        room = room - 1
      else
        local worst, worstScore = lastPrioritized()
        if not worst or tonumber(worstScore) <= tonumber(bestScore) then return end
        takeOutOfLine(worst, 1)
        call('ZADD', PARKED, worstScore, worst)
      end
      putInLine(best, ranked and bestScore)
      mayHaveWork = true
    end
    call('ZREM', PARKED, best)
  end
end
`;

/**
 * The slots of a queue with `key`, where a job's tenant is its key. A job is held outside BullMQ's
 * line until it has one of its key's slots.
 */
const KEY_SLOTS = `
local function slotsKey(key) return OWN .. 'slots:' .. key end

local function slotsOfKey(concurrency) return tonumber(concurrency) or queue.keyConcurrency or math.huge end
local function hasFreeSlot(key, concurrency) return call('SCARD', slotsKey(key)) < slotsOfKey(concurrency) end
local function hasKeySlot(id, key) return call('SISMEMBER', slotsKey(key), id) == 1 end

local function takeKeySlot(id, key)
  if not hasFreeSlot(key, call('HGET', base .. id, 'concurrency')) then return false end
  call('SADD', slotsKey(key), id)
  call('ZADD', BUSY_KEYS, 'NX', now, key)
  return true
end

local function stopHolding(id, key)
  call('ZREM', heldKey(key), id)
  return call('ZREM', HELD, id) == 1
end

local function fillKeySlots(key)
  for _ = 1, MOST_AT_ONCE do
    local id = firstOf(heldKey(key))
    if not id then break end
    if isUnfinished(id) then
      if not takeKeySlot(id, key) then break end
      joinLine(id, rankAndTenantOf(id))
    end
    stopHolding(id, key)
  end
  if call('EXISTS', slotsKey(key), heldKey(key)) == 0 then call('ZREM', BUSY_KEYS, key) end
end

local function holdForKey(id, rank, key)
  call('SREM', slotsKey(key), id)
  call('ZADD', HELD, now, id)
  call('ZADD', heldKey(key), scoreInOrder(rank, nextArrival()), id)
  fillKeySlots(key)
end

-- A report may come late, when the job is in line again. It then keeps its slot. So does
-- one that waits to run again in a key with one slot, whose jobs must stay in order.
local function freeKeySlot(id, key)
  local keepsTurn = slotsOfKey(call('HGET', base .. id, 'concurrency')) == 1
  if isUnfinished(id) and (keepsTurn or not dueTimeOf(id)) then return end
  if call('SREM', slotsKey(key), id) == 1 then fillKeySlots(key) end
end

-- Frees the slots of jobs whose end was never reported.
local function checkKeySlots()
  for _, key in ipairs(call('ZRANGE', BUSY_KEYS, 0, 99)) do
    call('ZADD', BUSY_KEYS, now, key)
    for _, id in ipairs(call('SMEMBERS', slotsKey(key))) do freeKeySlot(id, key) end
    fillKeySlots(key)
  end
end
`;

/**
 * Jobs that wait for their time are BullMQ's delayed jobs. It would put them in line by itself, but
 * knows nothing of tenants' turns or keys' slots, so they are placed anew when they are due.
 */
const DELAYS = `
local DAY_MS = 86400000

local function noteDelay(id, tenant, dueAt)
  call('ZADD', LATER, dueAt, id)
  call('HSET', base .. id, 'dueAt', dueAt)
  if not tenant then return end
  call('ZADD', laterKey(tenant), dueAt, id)
  -- Nothing else would find this index again if another tool removed its jobs.
  call('PEXPIREAT', laterKey(tenant), scoreAt(laterKey(tenant), -1) + DAY_MS)
end

local function placeDueJobs()
  for _, id in ipairs(call('ZRANGEBYSCORE', LATER, 0, now, 'LIMIT', 0, MOST_AT_ONCE)) do
    local rank, tenant = rankAndTenantOf(id)
    call('ZREM', LATER, id)
    if tenant then call('ZREM', laterKey(tenant), id) end
    if isWaiting(id) and takeOutOfLine(id, 1) then
      local needsSlot = queue.keyed and tenant and not hasKeySlot(id, tenant)
      if needsSlot then holdForKey(id, rank, tenant) else joinLine(id, rank, tenant) end
    end
  end
end
`;

/** Where each waiting job stands, and when it moves. */
export const LINE = INDEXES + TURNS + KEY_SLOTS + DELAYS;
