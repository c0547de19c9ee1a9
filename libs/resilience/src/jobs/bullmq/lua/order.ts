/**
 * The order of waiting jobs. Those that do not fit in `maxDepth` are parked outside BullMQ's keys.
 * A queue uses BullMQ's plain list until it sees a priority or a tenant, and its sorted set after.
 */
export const ORDER = `
local function roomInLine(depth)
  return (queue.maxDepth > 0 and queue.maxDepth or spareSlots()) - (depth or countWaiting())
end

-- BullMQ serves its list before any priority, so the list's jobs must move.
local function startRanking()
  ranked = true
  call('HSET', SHARED, 'ranked', 1)
  prioritizeAll(NORMAL * PRIORITY_SPAN)
end

-- A tenant's job goes in the round after its last, and never in the round being served.
-- The fraction keeps the order of arrival within a round.
local function joinTenant(id, rank, tenant, sequence)
  local jobs = tenantKey(rank, tenant)
  local last = tonumber(call('ZRANGE', jobs, -1, -1, 'WITHSCORES')[2]) or 0
  local served = tonumber(call('HGET', SHARED, 'round' .. rank)) or rank * PRIORITY_SPAN
  local score = math.floor(math.max(last, served)) + 1 + sequence % 0x20000 / 0x20000
  call('ZADD', jobs, score, id)
  call('ZADD', sizesKey(rank), call('ZCARD', jobs), tenant)
  return score
end

local function noteStarts(ids)
  call('HSET', SHARED, 'startedAt', now)
  if not ranked then
    call('ZREM', arrivalsKey(NORMAL), unpack(ids))
    return call('ZREM', DEADLINES, unpack(ids))
  end
  for _, id in ipairs(ids) do
    local rank, score = unindex(id)
    if score then call('HSET', SHARED, 'round' .. rank, score) end
  end
end

-- Parked jobs join as room appears, and change places with any that rank below them.
local function refill()
  -- When BullMQ 5 resumes a queue, it overwrites the list.
  if call('EXISTS', PARKED) == 0 or (paused and not ranked) then return end
  local room = roomInLine()
  for _ = 1, MOST_AT_ONCE do
    local best = call('ZRANGE', PARKED, 0, 0, 'WITHSCORES')
    if not best[1] then return end
    if call('EXISTS', base .. best[1]) == 1 then
      if room > 0 then
        room = room - 1
      else
        local worst, score = lastPrioritized()
        if not worst or tonumber(score) <= tonumber(best[2]) then return end
        takeOutOfLine(worst, 1)
        call('ZADD', PARKED, score, worst)
      end
      putInLine(best[1], ranked and best[2])
      mayHaveWork = true
    end
    call('ZREM', PARKED, best[1])
  end
end
`;
