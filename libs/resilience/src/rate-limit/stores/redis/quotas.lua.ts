import { RedisScript } from '../../../redis/redis-script.js';
import { LATEST } from '../../algorithms/algorithm.js';
import { FIXED_WINDOW_LUA } from '../../algorithms/fixed-window.lua.js';
import { LEAKY_BUCKET_LUA } from '../../algorithms/leaky-bucket.lua.js';
import { SLIDING_LOG_LUA } from '../../algorithms/sliding-log.lua.js';
import { SLIDING_WINDOW_LUA } from '../../algorithms/sliding-window.lua.js';
import { TOKEN_BUCKET_LUA } from '../../algorithms/token-bucket.lua.js';
import { RECORD_LUA } from './record.lua.js';

/**
 * Runs a batch of steps, one for each key: the twin of stores/memory/memory-quotas.ts.
 *
 * ARGV[1] is JSON: a list of terms (see terms.ts), then each step's place in that list, negative
 * while its stage goes on. The reply is the time, then three numbers a step: permits remaining
 * (-1 if blocked), the time to reset, and the wait (negative for a wait in a leaky bucket).
 */
export const QUOTAS_SCRIPT = new RedisScript(`
local ceil, min, max, LATEST = math.ceil, math.min, math.max, ${LATEST}
local window, limit
${RECORD_LUA}
${FIXED_WINDOW_LUA}
${SLIDING_LOG_LUA}
${SLIDING_WINDOW_LUA}
${TOKEN_BUCKET_LUA}
${LEAKY_BUCKET_LUA}

local termsList, steps = unpack(cjson.decode(ARGV[1]))
local hasLongValues = false
for _, terms in ipairs(termsList) do
  local tag = terms[1]
  window = terms[2]
  if tag == 'sw' then terms[10], terms[11], terms[12], terms[13] = slidingWindow()
  elseif tag == 'fw' then terms[10], terms[11], terms[12], terms[13] = fixedWindow()
  elseif tag == 'tb' then terms[10], terms[11], terms[12], terms[13] = tokenBucket()
  elseif tag == 'lb' then terms[10], terms[11], terms[12], terms[13] = leakyBucket()
  else
    terms[10], terms[11], terms[12], terms[13] = slidingLog(1)
    hasLongValues = true
  end
end

local values = hasLongValues and {} or call('MGET', unpack(KEYS))
if hasLongValues then
  for step, name in ipairs(KEYS) do values[step] = call('GETRANGE', name, '0', LONG_SIZE - 1) end
end
local reply = { now }

-- Returns false if the step refuses its stage.
local function run(step, terms, spend)
  local _, span, perWindow, capacity, block, shadow, action, size, chargedAt,
    usedNow, msUntil, take, refund = unpack(terms)
  window, limit = span, perWindow
  load(KEYS[step], values[step])
  local used, cost, wait, delay = usedNow(), size, 0, 0

  if action ~= 'take' then
    if action == 'reset' then
      clearUsage()
      blockedUntil = 0
    elseif action == 'refund' then
      if limit > 0 then refund(size, chargedAt) end
    elseif action == 'record' then
      take(size)
    elseif action == 'block' then
      blockedUntil = max(blockedUntil, now + size)
    elseif action == 'blockIfSpent' and reply[3 * step - 4] < size and blockedUntil <= now then
      blockedUntil = now + block
    end
    changed = changed or action ~= 'peek'
    used, cost, block, spend = usedNow(), 1, 0, false
  end

  if limit == 0 or cost > capacity then
    wait = window
  elseif cost > 0 and used > capacity - cost then
    wait = msUntil(capacity - cost)
    if block > 0 and blockedUntil <= now then blockedUntil, changed = now + max(block, wait), true end
  elseif spend and cost > 0 and blockedUntil <= now then
    delay, used, changed = take(cost), used + cost, true
  end

  local at = 3 * step
  if blockedUntil > now then
    wait = max(wait, blockedUntil - now)
    reply[at - 1], reply[at] = -1, wait
  else
    reply[at - 1] = used < capacity and capacity - used or 0
    reply[at] = used > 0 and msUntil(used - 1) or 0
  end
  reply[at + 1] = wait - delay
  if changed then save() end
  return wait == 0 or shadow or action ~= 'take'
end

local stageStart, admitted = 1, true
for step = 1, #steps do
  local place = steps[step]
  if place < 0 then
    admitted = run(step, termsList[-place], false) and admitted
  else
    if run(step, termsList[place], admitted) and admitted then
      for earlier = stageStart, step - 1 do run(earlier, termsList[-steps[earlier]], true) end
    end
    stageStart, admitted = step + 1, true
  end
end
return reply`);
