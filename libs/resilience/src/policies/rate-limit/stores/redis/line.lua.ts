import { PRIORITIES } from '../../../../core/priority.js';
import { RedisScript } from '../../../../redis/redis-script.js';

// Those who wait for a key, on all instances, are a sorted set beside it: the twin of
// stores/memory/lines.ts. A score is a ticket. A member is three doubles and a text: when its
// patience ends, its cost, its ticket, and its owner as redis/presence.ts names it.

export const LINE_SUFFIX = ':line1';

/** A ticket is the time in microseconds, moved by this for each level of priority. */
const PRIORITY_BAND = 1e14;
/** How long a place outlasts its waiter's patience. */
const GRACE_MS = 500;
/** The costs of more waiters than this are estimated from the first ones'. */
const SAMPLE = 8;
/** Keeps one script short, since Redis serves nobody else meanwhile. */
const PLACES_PER_SWEEP = 3000;

/** What a priority adds to its tickets. */
export function bandOf(rank: number): number {
  return (rank - PRIORITIES.indexOf('normal')) * PRIORITY_BAND;
}

/** The body of a function that returns the functions of a line. */
export const LINE_LUA = `
local line = {}

local function endOfBand(turn)
  return whole(now * 1000 + turn.band + ${PRIORITY_BAND / 2})
end

local function readFront(key)
  while true do
    local front = call('ZRANGE', key, '0', '${SAMPLE - 1}')
    if not front[1] or struct.unpack('<d', front[1]) > now then return front end
    call('ZREM', key, front[1])
  end
end

-- Gives the permits wanted by those before the turn, and the owner of the first of them.
function line.ahead(quotaKey, turn)
  local key = quotaKey .. '${LINE_SUFFIX}'
  local front = readFront(key)
  if not front[1] then return 0 end
  local waiters = call('ZCOUNT', key, '-inf', turn.ticket > 0 and '(' .. whole(turn.ticket) or endOfBand(turn))
  if waiters == 0 then return 0 end
  local sampled, permits = min(waiters, #front), 0
  for index = 1, sampled do permits = permits + struct.unpack('<d', front[index], 9) end
  return ceil(permits * waiters / sampled), string.sub(front[1], 25)
end

function line.leave(quotaKey, turn)
  if turn.ticket == 0 then return end
  call('ZREMRANGEBYSCORE', quotaKey .. '${LINE_SUFFIX}', whole(turn.ticket), whole(turn.ticket))
end

-- Gives the turn's ticket. A waiter whose place was taken away gets it back.
function line.join(quotaKey, turn, cost)
  local key, ticket = quotaKey .. '${LINE_SUFFIX}', turn.ticket
  if ticket == 0 then
    local back = call('ZREVRANGEBYSCORE', key, endOfBand(turn), '-inf', 'LIMIT', '0', '1')[1]
    ticket = max(now * 1000 + turn.band, back and struct.unpack('<d', back, 17) + 1 or 0)
  end
  local keptMs = turn.patience + ${GRACE_MS}
  call('ZADD', key, whole(ticket), struct.pack('<ddd', now + keptMs, cost, ticket) .. turn.owner)
  if call('PTTL', key) < keptMs then call('PEXPIRE', key, whole(keptMs)) end
  return ticket
end

return line`;

/** Takes an owner's places out of one stretch of a line. Gives where the next starts, if any does. */
export const SWEEP_LINE_SCRIPT = new RedisScript(`
local key, owner, from = KEYS[1], ARGV[1], ARGV[2]
local places = redis.call('ZRANGEBYSCORE', key, from, '+inf', 'LIMIT', '0', '${PLACES_PER_SWEEP}')
local owned = {}
for _, place in ipairs(places) do
  if string.sub(place, 25) == owner then owned[#owned + 1] = place end
end
if owned[1] then redis.call('ZREM', key, unpack(owned)) end
if #places < ${PLACES_PER_SWEEP} then return false end
return string.format('(%d', (struct.unpack('<d', places[#places], 17)))`);
