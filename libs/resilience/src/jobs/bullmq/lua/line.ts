/**
 * The order of waiting jobs. Those that do not fit in `maxDepth` are parked outside BullMQ's keys.
 * A queue uses BullMQ's plain list until it sees a priority or a tenant, and its sorted set after.
 */
export const LINE = `
local function roomInLine()
  return (queue.maxDepth > 0 and queue.maxDepth or spareSlots()) - depth()
end

local function makeReady(id, score)
  if ranked then call('ZADD', PRIORITIZED, score, id) else call('LPUSH', WAIT, id) end
  emit('waiting', 'jobId', id)
  mayHaveWork = true
end

-- BullMQ serves its list before any priority, so the list's jobs must move.
local function startRanking()
  ranked = true
  call('HSET', SHARED, 'ranked', 1)
  local ids = call('LRANGE', WAIT, 0, -1)
  for i, id in ipairs(ids) do call('ZADD', PRIORITIZED, NORMAL * RANK_SPAN - i / (#ids + 1), id) end
  call('DEL', WAIT)
end

-- A tenant's job goes in the round after its last, and never in the round being served.
-- The fraction keeps the order of arrival within a round.
local function joinLane(id, rank, tenant, sequence)
  local lane = laneKey(rank, tenant)
  local last = tonumber(call('ZRANGE', lane, -1, -1, 'WITHSCORES')[2]) or 0
  local served = tonumber(call('HGET', SHARED, 'round' .. rank)) or rank * RANK_SPAN
  local score = math.floor(math.max(last, served)) + 1 + sequence % 0x20000 / 0x20000
  call('ZADD', lane, score, id)
  call('ZADD', sizesKey(rank), call('ZCARD', lane), tenant)
  return score
end

local function noteStart(id)
  local rank, score = unindex(id)
  if score then call('HSET', SHARED, 'round' .. rank, score) end
end

-- Parked jobs join as room appears, and change places with any that rank below them.
local function refill()
  if call('EXISTS', PARKED) == 0 then return end
  local room = roomInLine()
  for _ = 1, MOST_AT_ONCE do
    local best = call('ZRANGE', PARKED, 0, 0, 'WITHSCORES')
    if not best[1] then return end
    if call('EXISTS', base .. best[1]) == 1 then
      if room > 0 then
        room = room - 1
      else
        local worst = call('ZRANGE', PRIORITIZED, -1, -1, 'WITHSCORES')
        if not worst[1] or tonumber(worst[2]) <= tonumber(best[2]) then return end
        call('ZREM', PRIORITIZED, worst[1])
        call('ZADD', PARKED, worst[2], worst[1])
      end
      makeReady(best[1], best[2])
    end
    call('ZREM', PARKED, best[1])
  end
end
`;
