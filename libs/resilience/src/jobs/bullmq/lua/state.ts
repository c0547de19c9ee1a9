/** How long the fleet counts on a worker after its last sign of life, while the queue has work. */
const PRESENT_MS = 3000;

/**
 * Names and counts that every script starts with. KEYS[1] is the start of the queue's keys, and
 * ARGV[1] its settings. Keys of our own carry the format version.
 */
export const STATE = `
local queue = cjson.decode(ARGV[1])
local OWN, IDEMPOTENT = base .. 'bw1:', base .. 'idem1:'
local SHARED, WORKERS = OWN .. 'state', OWN .. 'workers'
-- Jobs that wait for room in maxDepth, for their time, and for a slot of their key.
local PARKED, LATER, HELD = OWN .. 'parked', OWN .. 'later', OWN .. 'held'
-- With \`key\`, the keys that have slots in use, by when they were last checked.
local BUSY_KEYS = OWN .. 'keys'
local NORMAL, LOWEST, MOST_AT_ONCE, PRESENT_MS = 3, 4, 1000, ${PRESENT_MS}

local ranked, meanRunMs, lastStartAt = unpack(call('HMGET', SHARED, 'ranked', 'meanRunMs', 'startedAt'))
-- BullMQ starts a job only while fewer than mostActive are active.
local paused, mostActive = pausedAndConcurrency()
mostActive = tonumber(mostActive) or queue.concurrency
local retired = {}
local mayHaveWork, mustWake = false, false

local function firstOf(key) return call('ZRANGE', key, 0, 0)[1] end
local function scoreAt(key, position) return tonumber(call('ZRANGE', key, position, position, 'WITHSCORES')[2]) end
local function countDepth() return countWaiting() + call('ZCARD', HELD) end

local function attended()
  return not paused and call('ZCOUNT', WORKERS, now, '+inf') > 0
end

-- Slots that a worker is about to fill.
local function spareSlots()
  return attended() and math.max(mostActive - countActive(), 0) or 0
end

-- The workers of an empty queue send nothing. Now that there is work, each must show it is alive.
local function callRoll()
  for _, worker in ipairs(call('ZRANGEBYSCORE', WORKERS, now + PRESENT_MS + 1, '+inf')) do
    call('ZADD', WORKERS, now + PRESENT_MS, worker)
    mustWake = true
  end
end

-- Ends every script: wakes the workers, and gives a \`Reply\`.
local function answer(details)
  local active, due = countActive(), countDueBy(now)
  local startable = paused and 0 or math.max(math.min(mostActive - active, countInLine() + due), 0)
  if mustWake or (mayHaveWork and startable > 0) then call('PUBLISH', OWN .. 'wake', startable) end
  local nextDueAt = scoreAt(LATER, 0)
  local parked, keys = call('ZCARD', PARKED), call('ZCARD', BUSY_KEYS)
  return {
    { countDepth(), parked, countDelayed() - due, active, startable, keys },
    meanRunMs or '0',
    nextDueAt and math.max(nextDueAt - now, 0) or -1,
    retired,
    details,
  }
end
`;
