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

const BLANK = `'${'\\0'.repeat(SHORT_SIZE)}'`;

const LOAD = `
  local value = saved[key] or answers[step] or ''
  local size = #value
  local expiresAt, amount, mark, blockedUntil, logged, first, last =
    unpackBytes(size < ${LOG_START} and ${SHORT} or ${LONG}, size < ${SHORT_SIZE} and ${BLANK} or value)
  local held = 0
  if size < ${LOG_START} then
    logged, first, last = 0, 1, 0
  elseif logged > 0 then
    held = (size - ${LOG_START}) / 16
  else
    -- A refund can leave zeros and an unused group behind a short value.
    first = 1
  end
  local neededUntil = expiresAt > blockedUntil and expiresAt or blockedUntil
  if expiresAt <= now then ${CLEAR_USAGE} end`;

/** A key's expiry is rounded up to a slice, so that most writes can leave it alone. */
const KEEPS_EXPIRY = 'neededUntil <= keptUntil and neededUntil > keptUntil - slice';

const FIND_TTL = `if keptUntil ~= ttlEnd then ttlEnd, ttl = keptUntil, format('%d', keptUntil - now) end`;

/** A log is rewritten once half of it has expired. */
const SAVE = `
  local keptUntil = expiresAt > blockedUntil and expiresAt or blockedUntil
  if keptUntil <= now then
    value = ''
    call('DEL', key)
  else
    keptUntil = keptUntil + -keptUntil % slice
    if logged == 0 then
      value = pack(${SHORT}, expiresAt, amount, mark, blockedUntil)
      if size == ${SHORT_SIZE} and ${KEEPS_EXPIRY} then
        call('SETRANGE', key, '0', value)
      else
        ${FIND_TTL} call('PSETEX', key, ttl, value)
      end
    elseif first <= last / 2 + 1 then
      value = pack(${LONG}, expiresAt, amount, mark, blockedUntil, logged, first, last)
      call('SETRANGE', key, '0', value)
      if not (${KEEPS_EXPIRY}) then ${FIND_TTL} call('PEXPIRE', key, ttl) end
    else
      value = pack(${LONG}, expiresAt, amount, mark, blockedUntil, logged, 1, last - first + 1)
      ${FIND_TTL} call('PSETEX', key, ttl, value .. ${readGroups('first', 'last')})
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

/** Sets `used`, `wait`, `delay`, and in `ms` the time to reset. It is pasted for each algorithm. */
const decide = (algorithm: LuaAlgorithm): string => `
  ${algorithm.used}
  if used > room then
    if action then ${adjust(algorithm)} end
    if patience then
      line, own = key .. '${LINE_SUFFIX}', stageEnd and answers[step][6] > 0 and answers[step][6] or ticket
    end
    if rate == 0 or cost > capacity then
      wait, neverFits = window, true
    elseif line and cost > 0 then
      ${measureTurn(algorithm)}
    elseif used + cost > capacity and cost > 0 then
      local target = capacity - cost
      ${algorithm.msUntil}
      wait = ms
    end
    if action or cost == 0 or wait > 0 then spend = false end
    if block and not action and not neverFits and wait > (patience or 0) and blockedUntil <= now then
      blockedUntil, changed = now + max(block, wait), true
    end
  end
  if spend and blockedUntil <= now then
    ${algorithm.take}
    used, changed = used + cost, true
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

const SPENDS = 'admitted and (place > 0 or stageEnd)';

const ANSWER = `
  if wait == 0 and delay == 0 and not line and used < ${2 ** 53 / USED_UNIT} and ms < ${USED_UNIT} then
    answers[step] = used * ${USED_UNIT} + ms
  else
    local given = 0
    if line then
      ${LEAVE_LINE}
      if joins and not neverFits and wait <= patience and (wait > 0 or not (${SPENDS})) then
        ${JOIN_LINE}
        given, ms = own, wait
      end
    end
    answers[step] = { used, ms, wait, blockedUntil > now and 1 or 0, delay, given }
    if wait > 0 and not (action or shadow or stageEnd) then admitted = false end
  end`;

/**
 * Runs a batch of steps, one for each key: the twin of stores/memory/memory-store.ts. The keys of
 * their lines follow the steps' own. It gives each step's answer, then Redis's time. steps.ts writes
 * the terms and reads the answers.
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
local ends, lag, patience, joins, ticket, from, room, usedBefore, ttlEnd, ttl
local step, admitted, stageStart, stageEnd = 1, true

while step <= steps do
  local place = places[step] or ${FIRST_TERMS}
  if place ~= inForce then
    inForce = place
    tag, window, slice, rate, capacity, quantity, block, shadow, action, chargedAt,
      ends, lag, patience, joins, ticket = unpack(batch[place < 0 and -place or place])
    from = now + (lag or 0)
    -- With no more than this in use, a plain charge fits.
    room = (action or patience or rate == 0 or quantity == 0) and -1 or capacity - quantity
  end
  local key, spend, cost, wait, delay, ms, used, changed, neverFits, line, own =
    KEYS[step], ${SPENDS}, quantity, 0, 0, 0
  ${LOAD}
  if ${DECIDE} end
  ${ANSWER}
  if changed then ${SAVE} end
  saved[key] = value

  if place < 0 then
    step, stageStart = step + 1, stageStart or step
    if step == stageEnd then step, stageStart, stageEnd = step + 1 end
  elseif stageStart and admitted then
    step, stageEnd = stageStart, step
  else
    step, admitted, stageStart = step + 1, true
  end
end
answers[step] = now
return answers`);
