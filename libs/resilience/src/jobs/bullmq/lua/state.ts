/**
 * Names and counts that every script starts with. KEYS[1] is the start of the queue's keys, and
 * ARGV[1] its settings. Keys of our own carry the format version.
 */
export const STATE = `
local call = redis.call
local base, queue = KEYS[1], cjson.decode(ARGV[1])
local WAIT, PRIORITIZED, DELAYED = base .. 'wait', base .. 'prioritized', base .. 'delayed'
local ACTIVE, COMPLETED, FAILED = base .. 'active', base .. 'completed', base .. 'failed'
local META, EVENTS = base .. 'meta', base .. 'events'
local OWN = base .. 'bw1:'
local SHARED, WORKERS, PARKED = OWN .. 'state', OWN .. 'workers', OWN .. 'parked'
local NORMAL, LOWEST, RANK_SPAN = 3, 4, 0x100000000
local MOST_AT_ONCE = 1000

local shared = call('HMGET', SHARED, 'ranked', 'meanRunMs')
local ranked = shared[1]
local meta = call('HMGET', META, 'paused', 'opts.maxLenEvents', 'concurrency')
local paused = meta[1]
local retired = { dropped = 0, expired = 0, cancelled = 0 }
local wroteEvents, mayHaveWork = false, false

local function depth()
  return call('LLEN', WAIT) + call('LLEN', base .. 'paused') + call('ZCARD', PRIORITIZED)
    + call('ZCARD', DELAYED) + call('ZCARD', base .. 'waiting-children')
end

local function attended()
  return not paused and call('ZCOUNT', WORKERS, now, '+inf') > 0
end

local function freeSlots()
  return (tonumber(meta[3]) or queue.concurrency) - call('LLEN', ACTIVE)
end

-- Slots that a worker is about to fill. In a line of delayed jobs they would make no room.
local function spareSlots()
  if queue.maxDepth > 0 and call('EXISTS', DELAYED) == 1 then return 0 end
  return attended() and math.max(freeSlots(), 0) or 0
end

local function emit(...)
  wroteEvents = true
  call('XADD', EVENTS, '*', 'event', ...)
end

-- Ends every script: the queue's figures, then what the script itself has to say.
local function answer(details)
  if mayHaveWork and not paused and freeSlots() > 0 and call('EXISTS', WAIT, PRIORITIZED) > 0 then
    call('ZADD', base .. 'marker', 0, '0')
  end
  if wroteEvents then call('XTRIM', EVENTS, 'MAXLEN', '~', meta[2] or 10000) end
  return {
    depth(), call('ZCARD', PARKED), call('LLEN', ACTIVE), shared[2] or '0',
    retired.dropped, retired.expired, retired.cancelled, details,
  }
end
`;
