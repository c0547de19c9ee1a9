/**
 * The order of waiting jobs. Those that do not fit in `maxDepth` are parked outside BullMQ's keys.
 * A queue uses BullMQ's plain list until it sees a priority or a tenant, and its sorted set after.
 */
export const ORDER = `
local function roomInLine()
  return (queue.maxDepth > 0 and queue.maxDepth or spareSlots()) - depth()
end

-- Takes a waiting job out of BullMQ's keys. Lists are searched from the end that \`from\` names.
local function pull(id, from)
  return call('ZREM', PRIORITIZED, id) == 1 or call('ZREM', DELAYED, id) == 1
    or call('LREM', WAIT, from, id) == 1 or call('LREM', PAUSED, from, id) == 1
end

local function makeReady(id, score)
  if ranked then call('ZADD', PRIORITIZED, score, id) else call('LPUSH', WAIT, id) end
  mayHaveWork = true
end

-- BullMQ serves its list before any priority, so the list's jobs must move.
local function startRanking()
  ranked = true
  call('HSET', SHARED, 'ranked', 1)
  for _, list in ipairs({ WAIT, PAUSED }) do
    local ids = call('LRANGE', list, 0, -1)
    for i, id in ipairs(ids) do
      call('ZADD', PRIORITIZED, NORMAL * PRIORITY_SPAN - i / (#ids + 1), id)
    end
    call('DEL', list)
  end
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

local function noteStart(id)
  local rank, score = unindex(id)
  if score then call('HSET', SHARED, 'round' .. rank, score) end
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
