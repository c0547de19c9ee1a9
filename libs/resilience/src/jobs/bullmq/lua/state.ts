/** How long the fleet counts on a worker after its last sign of life, while the queue has work. */
const PRESENT_MS = 3000;

/**
 * Names and counts that every script starts with. KEYS[1] is the start of the queue's keys, and
 * ARGV[1] its settings. Keys of our own carry the format version.
 */
export const STATE = `
local queue = cjson.decode(ARGV[1])
local OWN, IDEMPOTENT = base .. 'bw1:', base .. 'idem1:'
local SHARED, WORKERS, PARKED = OWN .. 'state', OWN .. 'workers', OWN .. 'parked'
local NORMAL, LOWEST, MOST_AT_ONCE, PRESENT_MS = 3, 4, 1000, ${PRESENT_MS}

local shared = call('HMGET', SHARED, 'ranked', 'meanRunMs', 'startedAt')
local ranked = shared[1]
local paused, concurrency = pausedAndConcurrency()
concurrency = tonumber(concurrency) or queue.concurrency
local retired = {}
local mayHaveWork, mustWake = false, false

local function attended()
  return not paused and call('ZCOUNT', WORKERS, now, '+inf') > 0
end

-- Slots that a worker is about to fill. In a line of delayed jobs they would make no room.
local function spareSlots()
  if queue.maxDepth > 0 and hasDelayed() then return 0 end
  return attended() and math.max(concurrency - countRunning(), 0) or 0
end

-- The workers of an empty queue send nothing. Now that there is work, each must show it is alive.
local function callRoll()
  for _, worker in ipairs(call('ZRANGEBYSCORE', WORKERS, now + PRESENT_MS + 1, '+inf')) do
    call('ZADD', WORKERS, now + PRESENT_MS, worker)
    mustWake = true
  end
end

-- Ends every script: wakes the workers, and gives the figures and what the script has to say.
local function answer(details)
  local running, depth, ready = countRunning(), countWaiting()
  ready = mayHaveWork and not paused and math.min(concurrency - running, ready) or 0
  if ready > 0 or mustWake then call('PUBLISH', OWN .. 'wake', ready) end
  return { depth, call('ZCARD', PARKED), running, shared[2] or '0', retired, details }
end
`;
