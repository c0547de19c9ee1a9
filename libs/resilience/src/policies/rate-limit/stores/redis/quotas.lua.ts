import { RedisScript } from '../../../../redis/redis-script.js';
import { CLEAR_USAGE, type LuaAlgorithm } from '../../algorithms/algorithm.js';
import { ALGORITHMS, CALENDAR } from '../../algorithms/algorithms.js';
import { LOG_START } from '../../algorithms/sliding-log.lua.js';
import { LEAKY_LEAD_MS } from '../../charge.js';
import { FIND_AHEAD, JOIN_LINE, LEAVE_LINE, LINE_SUFFIX } from './line.lua.js';
import { LOAD_RECORD, SAVE_RECORD } from './record.lua.js';

/** That piece of whichever algorithm the step's `tag` names. */
function algorithm(piece: keyof LuaAlgorithm): string {
  const cases = [...Object.values(ALGORITHMS), CALENDAR].map(
    ({ tag, lua }) => `tag == '${tag}' then ${lua[piece]}`,
  );
  return `if ${cases.join('\nelseif ')}\nend`;
}

/** A sliding log can be long, so only its start is read. */
const READ_VALUES = `
  local values
  if string.find(ARGV[1], '"${ALGORITHMS['sliding-log'].tag}"', 1, true) then
    values = {}
    for step = 1, #places do values[step] = call('GETRANGE', KEYS[step], '0', '${LOG_START - 1}') end
  else
    values = call('MGET', unpack(KEYS, 1, #places))
  end`;

const ADJUST = `
  if action == 'reset' then
    ${CLEAR_USAGE}
    blockedUntil = 0
  elseif action == 'refund' then
    if rate > 0 then ${algorithm('refund')} end
  elseif action == 'record' then
    local delay
    if rate > 0 then ${algorithm('take')} end
  elseif action == 'block' then
    blockedUntil = max(blockedUntil, now + quantity)
  elseif action == 'unblock' then
    blockedUntil = 0
  elseif action == 'blockIfSpent' and reply[3 * step - 4] + cost > capacity and blockedUntil <= now then
    blockedUntil = now + block
  end
  changed = changed or action ~= 'peek'
  ${algorithm('used')}`;

const MEASURE_TURN = `
  local ahead = 0
  ${FIND_AHEAD}
  ${algorithm('msUntilTurn')}
  if tag ~= '${ALGORITHMS['leaky-bucket'].tag}' or ms > min(${LEAKY_LEAD_MS}, patience) then wait = ms end
  if blockedUntil > now then
    wait = max(wait, blockedUntil - now + ceil((ahead - ahead % capacity) * window / rate))
  end`;

const DECIDE = `
  local canFit = rate > 0 and cost <= capacity
  if not canFit then
    wait = window
  elseif line and cost > 0 then
    ${MEASURE_TURN}
  elseif cost > 0 and used > capacity - cost then
    local target = capacity - cost
    ${algorithm('msUntil')}
    wait = ms
  end
  if taking and blockedUntil <= now then
    if wait == 0 then
      if spend and cost > 0 then
        ${algorithm('take')}
        used, changed = used + cost, true
      end
    elseif block > 0 and canFit and wait > (patience or 0) then
      blockedUntil, changed = now + max(block, wait), true
    end
  end`;

const REPORT = `
  local at = 3 * step
  ms = 0
  if blockedUntil > now then
    wait = max(wait, blockedUntil - now)
    used, ms = -1 - used, wait
  elseif used > 0 then
    local target = used - 1
    ${algorithm('msUntil')}
  end
  if line then
    ${LEAVE_LINE}
    if joins and canFit and wait <= patience and (wait > 0 or not spend) then
      ${JOIN_LINE}
      ms = -own
    end
  end
  reply[at - 1] = used
  reply[at] = ms
  reply[at + 1] = wait - delay`;

/**
 * Runs a batch of steps, one for each key: the twin of stores/memory/memory-store.ts. The keys of
 * their lines follow the steps' own.
 *
 * ARGV[1] is JSON: a list of terms, then each step's place in that list, negative while its stage
 * goes on. Such steps are only checked at first, and run again to spend if the stage's last step
 * passes too. steps.ts writes the terms and reads the reply.
 */
export const QUOTAS_SCRIPT = new RedisScript(`
local now, KEYS, call, pack, unpackBytes = now, KEYS, redis.call, struct.pack, struct.unpack
local ceil, min, max, format = math.ceil, math.min, math.max, string.format
local termsList, places = unpack(cjson.decode(ARGV[1]))
${READ_VALUES}
local reply, saved, ttlEnd, ttl = { now }, {}
local inForce, tag, window, slice, rate, capacity, block, shadow, action, quantity, chargedAt
local ends, lag, patience, joins, ticket, from
local step, stageStart, stageEnd, admitted = 1, 1, nil, true

while places[step] do
  local place = places[step]
  local spend = admitted and (place > 0 or stageEnd)
  if place ~= inForce then
    inForce = place
    tag, window, slice, rate, capacity, block, shadow, action, quantity, chargedAt,
      ends, lag, patience, joins, ticket = unpack(termsList[place < 0 and -place or place])
    from = now + (lag or 0)
  end
  local key, line, own = KEYS[step]
  if patience then
    line, own = key .. '${LINE_SUFFIX}', stageEnd and reply[3 * step] < 0 and -reply[3 * step] or ticket
  end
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
