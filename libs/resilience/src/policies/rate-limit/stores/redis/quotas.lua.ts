import { RedisScript } from '../../../../redis/redis-script.js';
import { CLEAR_USAGE, type LuaAlgorithm } from '../../algorithms/algorithm.lua.js';
import { ALGORITHMS } from '../../algorithms/algorithms.js';
import { LOG_START } from '../../algorithms/sliding-log.lua.js';
import { LOAD_RECORD, SAVE_RECORD } from './record.lua.js';

/** That piece of whichever algorithm the step's `tag` names. */
function algorithm(piece: keyof LuaAlgorithm): string {
  const cases = Object.values(ALGORITHMS).map(
    ({ tag, lua }) => `tag == '${tag}' then ${lua[piece]}`,
  );
  return `if ${cases.join('\nelseif ')}\nend`;
}

/** A sliding log can be long, so only its start is read. */
const READ_VALUES = `
  local values
  if string.find(ARGV[1], '"${ALGORITHMS['sliding-log'].tag}"', 1, true) then
    values = {}
    for step = 1, #KEYS do values[step] = call('GETRANGE', KEYS[step], '0', '${LOG_START - 1}') end
  else
    values = call('MGET', unpack(KEYS))
  end`;

const ADJUST = `
  if action == 'reset' then
    ${CLEAR_USAGE}
    blockedUntil = 0
  elseif action == 'refund' then
    if limit > 0 then ${algorithm('refund')} end
  elseif action == 'record' then
    local delay
    ${algorithm('take')}
  elseif action == 'block' then
    blockedUntil = max(blockedUntil, now + quantity)
  elseif action == 'blockIfSpent' and reply[3 * step - 4] < quantity and blockedUntil <= now then
    blockedUntil = now + block
  end
  changed = changed or action ~= 'peek'
  ${algorithm('used')}`;

const DECIDE = `
  if limit == 0 or cost > capacity then
    wait = window
  elseif cost > 0 and used > capacity - cost then
    local target = capacity - cost
    ${algorithm('msUntil')}
    wait = ms
    if taking and block > 0 and blockedUntil <= now then
      blockedUntil, changed = now + max(block, wait), true
    end
  elseif taking and spend and cost > 0 and blockedUntil <= now then
    ${algorithm('take')}
    used, changed = used + cost, true
  end`;

const REPORT = `
  local remaining = used < capacity and capacity - used or 0
  if blockedUntil > now then
    wait = max(wait, blockedUntil - now)
    remaining, ms = -1, wait
  elseif used > 0 then
    local target = used - 1
    ${algorithm('msUntil')}
  end
  local at = 3 * step
  reply[at - 1] = remaining
  reply[at] = ms
  reply[at + 1] = wait - delay`;

/**
 * Runs a batch of steps, one for each key: the twin of stores/memory/memory-quotas.ts.
 *
 * ARGV[1] is JSON: a list of terms (see terms.ts), then each step's place in that list, negative
 * while its stage goes on. Such steps are only checked at first, and run again to spend if the
 * stage's last step passes too. The reply is the time, then three numbers a step: permits remaining
 * (-1 if blocked), the time to reset, and the wait (negative for a turn in a leaky bucket).
 */
export const QUOTAS_SCRIPT = new RedisScript(`
local now, KEYS, call, pack, unpackBytes = now, KEYS, redis.call, struct.pack, struct.unpack
local ceil, min, max, format = math.ceil, math.min, math.max, string.format
local termsList, places = unpack(cjson.decode(ARGV[1]))
${READ_VALUES}
local reply, saved, ttlEnd, ttl = { now }, {}
local inForce, tag, window, slice, limit, capacity, block, shadow, action, quantity, chargedAt
local step, stageStart, stageEnd, admitted = 1, 1, nil, true

while places[step] do
  local place = places[step]
  local spend = admitted and (place > 0 or stageEnd)
  if place ~= inForce then
    inForce = place
    tag, window, slice, limit, capacity, block, shadow, action, quantity, chargedAt =
      unpack(termsList[place < 0 and -place or place])
  end
  local key = KEYS[step]
  local value = saved[key] or values[step]
  ${LOAD_RECORD}

  local taking, cost, wait, delay, ms, used = action == 'take', quantity, 0, 0, 0
  ${algorithm('used')}
  if not taking then
    ${ADJUST}
    cost = 1
  end
  ${DECIDE}
  ${REPORT}
  if changed then
    ${SAVE_RECORD}
    saved[key] = value
  end

  if taking and wait > 0 and not shadow and not stageEnd then admitted = false end
  if place > 0 and admitted and stageStart < step then
    step, stageEnd = stageStart, step
  elseif place > 0 or step + 1 == stageEnd then
    step = (stageEnd or step) + 1
    stageStart, stageEnd, admitted = step, nil, true
  else
    step = step + 1
  end
end
return reply`);
