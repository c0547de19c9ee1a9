import { RedisScript } from '../../../../redis/redis-script.js';
import { CLEAR_USAGE, type LuaAlgorithm } from '../../algorithms/algorithm.js';
import { ALGORITHMS, CALENDAR } from '../../algorithms/algorithms.js';
import { LOG_START, readGroups } from '../../algorithms/sliding-log.lua.js';
import { LEAKY_LEAD_MS } from '../../charge.js';
import { FIND_AHEAD, JOIN_LINE, LEAVE_LINE, LINE_SUFFIX } from './line.lua.js';

/** Where the terms start in the script's argument, as Lua counts. */
export const FIRST_TERMS = 4;

/** The usual answer is one number: the permits in use times this, plus the time to reset. */
export const USED_UNIT = 2 ** 32;

// A key's value is four doubles: expiry, amount, mark and end of block. A sliding log follows them
// with its total, its range and its groups.
const SHORT = `'<dddd'`;
const SHORT_SIZE = 32;
const LONG = `'<dddddI4I4'`;

const LOAD = `
  local value = saved[key] or answers[step] or ''
  local size, expiresAt, amount, mark, blockedUntil, logged, first, last = #value
  if size == ${SHORT_SIZE} then
    logged, first, last, expiresAt, amount, mark, blockedUntil = 0, 1, 0, unpackBytes(${SHORT}, value)
  elseif size >= ${LOG_START} then
    expiresAt, amount, mark, blockedUntil, logged, first, last = unpackBytes(${LONG}, value)
    -- A refund can leave zeros and an unused group behind a short value.
    if logged == 0 then first = 1 end
  else
    expiresAt, blockedUntil = 0, 0
  end
  local neededUntil = expiresAt > blockedUntil and expiresAt or blockedUntil
  if expiresAt <= now then ${CLEAR_USAGE} end`;

/** A key's expiry is rounded up to a slice, so that most writes can leave it alone. */
const SAVE = `
  local keptUntil = expiresAt > blockedUntil and expiresAt or blockedUntil
  if keptUntil <= now then
    value = ''
    call('DEL', key)
  else
    keptUntil = keptUntil + -keptUntil % slice
    local keepsExpiry = neededUntil <= keptUntil and neededUntil > keptUntil - slice
    local inPlace, groups = keepsExpiry and size == ${SHORT_SIZE}, ''
    if logged > 0 then
      inPlace = first <= last / 2 + 1
      if not inPlace then groups, first, last = ${readGroups('first', 'last')}, 1, last - first + 1 end
      value = pack(${LONG}, expiresAt, amount, mark, blockedUntil, logged, first, last)
    else
      value = pack(${SHORT}, expiresAt, amount, mark, blockedUntil)
    end
    if inPlace then call('SETRANGE', key, '0', value) end
    if not (inPlace and keepsExpiry) then
      if keptUntil ~= ttlEnd then ttlEnd, ttl = keptUntil, format('%d', keptUntil - now) end
      if inPlace then call('PEXPIRE', key, ttl) else call('PSETEX', key, ttl, value .. groups) end
    end
  end`;

const adjust = ({ used, take, refund }: LuaAlgorithm): string => `
  if action == 'reset' then
    ${CLEAR_USAGE}
    blockedUntil = 0
  elseif action == 'refund' then
    if rate > 0 then ${refund} end
  elseif action == 'record' then
    local delay = 0
    if rate > 0 then ${take} end
  elseif action == 'block' then
    blockedUntil = max(blockedUntil, now + cost)
  elseif action == 'unblock' then
    blockedUntil = 0
  elseif action == 'blockIfSpent' and usedBefore + cost > capacity and blockedUntil <= now then
    blockedUntil = now + block
  end
  changed = changed or action ~= 'peek'
  ${used}
  usedBefore, cost = used, 1`;

const measureTurn = ({ msUntilTurn }: LuaAlgorithm): string => `
  local ahead = 0
  ${FIND_AHEAD}
  ${msUntilTurn}
  if tag ~= '${ALGORITHMS['leaky-bucket'].tag}' or ms > min(${LEAKY_LEAD_MS}, patience) then wait = ms end
  if blockedUntil > now then
    wait = max(wait, blockedUntil - now + ceil((ahead - ahead % capacity) * window / rate))
  end`;

/** Sets `used`, `wait`, `delay`, and in `ms` the time to reset. */
const decide = (algorithm: LuaAlgorithm): string => `
  ${algorithm.used}
  if action then ${adjust(algorithm)} end
  if rate == 0 or cost > capacity then
    wait, neverFits = window, true
  elseif line and cost > 0 then
    ${measureTurn(algorithm)}
  elseif used + cost > capacity and cost > 0 then
    local target = capacity - cost
    ${algorithm.msUntil}
    wait = ms
  end
  if not action and blockedUntil <= now then
    if wait == 0 then
      if spend and cost > 0 then
        ${algorithm.take}
        used, changed = used + cost, true
      end
    elseif block and not neverFits and wait > (patience or 0) then
      blockedUntil, changed = now + max(block, wait), true
    end
  end
  if blockedUntil > now then
    wait = max(wait, blockedUntil - now)
    ms = wait
  elseif used > 0 then
    local target = used - 1
    ${algorithm.msUntil}
  else
    ms = 0
  end`;

const DECIDE = [...Object.values(ALGORITHMS), CALENDAR]
  .map(({ tag, lua }) => `tag == '${tag}' then ${decide(lua)}`)
  .join('\nelseif ');

const ANSWER = `
  if wait == 0 and delay == 0 and not line and used < ${2 ** 53 / USED_UNIT} and ms < ${USED_UNIT} then
    answers[step] = used * ${USED_UNIT} + ms
  else
    local place = 0
    if line then
      ${LEAVE_LINE}
      if joins and not neverFits and wait <= patience and (wait > 0 or not spend) then
        ${JOIN_LINE}
        place, ms = own, wait
      end
    end
    answers[step] = { used, ms, wait, blockedUntil > now and 1 or 0, delay, place }
    if wait > 0 and not (action or shadow or stageEnd) then admitted = false end
  end`;

/**
 * Runs a batch of steps, one for each key: the twin of stores/memory/memory-store.ts. The keys of their
 * lines follow the steps' own. steps.ts writes the terms and reads the answers, which Redis's time
 * follows.
 *
 * ARGV[1] is JSON: the number of steps; whether any is on a sliding log, which can be too long to
 * read whole; for each step the place of its terms, or none for the first; and then the terms.
 * A place is negative while its stage goes on. Such steps are only checked at first, and run again
 * to spend if the stage's last step passes too.
 */
export const QUOTAS_SCRIPT = new RedisScript(`
local now, KEYS, call, pack, unpackBytes = now, KEYS, redis.call, struct.pack, struct.unpack
local ceil, min, max, format = math.ceil, math.min, math.max, string.format
local batch = cjson.decode(ARGV[1])
local steps, hasLogs, places = batch[1], batch[2], batch[3]
-- Each key's value gives way to its step's answer, which spares Redis a second list.
local answers, saved = hasLogs and {} or call('MGET', unpack(KEYS, 1, steps)), {}
for step = 1, hasLogs and steps or 0 do
  answers[step] = call('GETRANGE', KEYS[step], '0', '${LOG_START - 1}')
end
local inForce, tag, window, slice, rate, capacity, quantity, block, shadow, action, chargedAt
local ends, lag, patience, joins, ticket, from, usedBefore, ttlEnd, ttl
local step, stageStart, admitted, stageEnd = 1, 1, true

while step <= steps do
  local place = places[step] or ${FIRST_TERMS}
  if place ~= inForce then
    inForce = place
    tag, window, slice, rate, capacity, quantity, block, shadow, action, chargedAt,
      ends, lag, patience, joins, ticket = unpack(batch[place < 0 and -place or place])
    from = now + (lag or 0)
  end
  local spend = admitted and (place > 0 or stageEnd)
  local key, cost, wait, delay, ms, used, changed, neverFits, line, own = KEYS[step], quantity, 0, 0, 0
  if patience then
    line, own = key .. '${LINE_SUFFIX}', stageEnd and answers[step][6] > 0 and answers[step][6] or ticket
  end
  ${LOAD}
  if ${DECIDE} end
  ${ANSWER}
  if changed then ${SAVE} end
  saved[key] = value

  if place > 0 and admitted and stageStart < step then
    step, stageEnd = stageStart, step
  elseif place > 0 or step + 1 == stageEnd then
    step = (stageEnd or step) + 1
    stageStart, admitted, stageEnd = step, true
  else
    step = step + 1
  end
end
answers[step] = now
return answers`);
