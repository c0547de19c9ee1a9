import { RedisScript } from '../../../../redis/redis-script.js';
import { LATEST } from '../../algorithms/algorithm.js';
import { ALGORITHMS_LUA } from '../../algorithms/algorithms.js';
import { LEAKY_LEAD_MS } from '../../charge.js';
import { ADVICE_LUA } from './advice.lua.js';
import { LINE_LUA } from './line.lua.js';
import { LOG_START, USAGE_LUA } from './usage.lua.js';

/** The usual answer is one number, which is quick to read: the permits in use times this, plus the time to reset. */
export const USED_UNIT = 2 ** 32;
const MOST_USED = 2 ** 53 / USED_UNIT;

/** How long a receipt is kept if its instance never comes back for it. */
export const RECEIPT_KEPT_MS = 86_400_000;

/** The body of a function that returns what a call that may wait does. */
const TURNS_LUA = `
local line = (function() ${LINE_LUA} end)()
local advise = newAdvise()
local turns = { leave = line.leave }

function turns.msUntilTurn(quota, terms)
  local turn, blockedUntil = terms.turn, quota.blockedUntil
  local ahead, front = line.ahead(quota.key, turn)
  local wait = quota.algorithm.msUntilTurn(quota, terms, ahead)
  if terms.tag == 'lb' and wait <= min(${LEAKY_LEAD_MS}, turn.patience) then wait = 0 end
  quota.front = front
  if not turn.follows and blockedUntil <= now then return wait end

  local advice = advise.load(quota.key)
  local heldMs = max(blockedUntil - now, advise.msUntilRoom(advice, ahead + terms.amount))
  quota.advice = advice
  quota.isProbe = heldMs > 0 and wait == 0 and ahead == 0 and advise.isProbeDue(advice, blockedUntil)
  if heldMs == 0 or quota.isProbe then return wait end
  local behindMs = ceil((ahead - ahead % terms.capacity) * terms.window / terms.rate)
  return max(wait, heldMs + behindMs)
end

-- Keeps the call's place in line, or takes it out. Adds what it must know to its answer.
function turns.conclude(quota, terms, isSpent, answer)
  local turn, ticket, serial = terms.turn, 0, 0
  line.leave(quota.key, turn)
  if not isSpent and turn.joins and canEverFit(terms) and answer[3] <= turn.patience then
    ticket = line.join(quota.key, turn, terms.amount)
  end
  if isSpent and quota.advice then
    advise.spend(quota.advice, terms.amount, quota.isProbe)
    serial = quota.advice.spent
  end
  answer[6] = { ticket, quota.front or '', serial, isSpent and quota.isProbe and 1 or 0 }
  quota.front, quota.advice, quota.isProbe = nil, nil, nil
end

return turns`;

/** The body of a function that makes a change to an open quota, and answers as for a call of cost 1. */
const ADJUST_LUA = `
local action, amount, algorithm = terms.action, terms.amount, quota.algorithm
if action == 'record' or action == 'refund' then
  -- One that is sent again, since its reply was lost, finds its receipt.
  if terms.rate > 0 and not (receipt and call('EXISTS', receipt) == 1) then
    if action == 'record' then
      algorithm.take(quota, terms, now + (terms.lag or 0))
    else
      algorithm.refund(quota, terms, terms.chargedAt or ${LATEST})
    end
    if receipt then writeReceipt(receipt) end
  end
elseif action == 'undo' then
  if call('DEL', receipt) == 1 then algorithm.refund(quota, terms, ${LATEST}) end
elseif action == 'block' or action == 'pause' then
  quota.blockedUntil = max(quota.blockedUntil, now + amount)
elseif action == 'blockIfSpent' then
  if usedBefore + amount > terms.capacity then startBlock(quota, terms, 0) end
elseif action == 'unblock' or action == 'reset' then
  quota.blockedUntil = 0
  if action == 'reset' then clearUsage(quota) end
elseif action == 'leave' then
  turns.leave(quota.key, terms.turn)
end
if terms.isAdvice then
  local advise = newAdvise()
  local advice = advise.load(quota.key)
  if action == 'pause' then advise.pause(advice, amount)
  elseif action == 'follow' then advise.follow(advice, terms.serial, terms.remaining, amount)
  else advise.withdraw(advice) end
end
if action ~= 'peek' and action ~= 'leave' and action ~= 'follow' then quota.isChanged = true end
quota.used = algorithm.used(quota, terms)
return conclude(quota, terms, msUntilRoom(quota, terms, 1), 0)`;

/** The body of a function that returns the one that decides a stage. */
const STAGES_LUA = `
local call, ceil, min, max = redis.call, math.ceil, math.min, math.max
${USAGE_LUA}
${ALGORITHMS_LUA}

local function canEverFit(terms)
  return terms.rate > 0 and terms.amount <= terms.capacity
end

local function newAdvise() ${ADVICE_LUA} end
local function newTurns() ${TURNS_LUA} end

local turns = batch.hasTurns and newTurns()
local algorithms = {}

local function msUntilRoom(quota, terms, cost)
  if terms.rate == 0 or cost > terms.capacity then return terms.window end
  if cost == 0 or quota.used <= terms.capacity - cost then return 0 end
  return quota.algorithm.msUntil(quota, terms, terms.capacity - cost)
end

-- It lasts until the call fits, or a retry in between would start another.
local function startBlock(quota, terms, wait)
  if quota.blockedUntil > now then return end
  quota.blockedUntil, quota.isChanged = now + max(terms.block, wait), true
end

local function writeReceipt(receipt)
  call('PSETEX', receipt, '${RECEIPT_KEPT_MS}', '')
end

-- Saves the quota, and gives the step's answer.
local function conclude(quota, terms, wait, delay)
  local used, reset, blocked = quota.used, 0, quota.blockedUntil > now and not quota.isProbe
  if blocked then
    wait = max(wait, quota.blockedUntil - now)
    reset = wait
  elseif used > 0 then
    reset = quota.algorithm.msUntil(quota, terms, used - 1)
  end
  if quota.isChanged then saveUsage(quota, terms.slice) end
  saved[quota.key] = quota.value
  if wait == 0 and delay == 0 and not terms.turn and used < ${MOST_USED} and reset < ${USED_UNIT} then
    return used * ${USED_UNIT} + reset
  end
  return { used, reset, wait, blocked and 1 or 0, delay }
end

-- Loads a step's quota. Gives whether its stage may go on, which for a charge means that it fits.
local function open(quota, step, terms)
  local key, tag = KEYS[step], terms.tag
  local value = saved[key] or stored[step]
  if value == nil then value = call('GETRANGE', key, '0', '${LOG_START - 1}') end
  loadUsage(quota, key, value or '')
  local algorithm = algorithms[tag] or newAlgorithm(tag)
  algorithms[tag], quota.algorithm, quota.terms = algorithm, algorithm, terms
  quota.used = algorithm.used(quota, terms)
  if terms.action then return true end
  local takesTurn = terms.turn and terms.amount > 0 and canEverFit(terms)
  local wait = takesTurn and turns.msUntilTurn(quota, terms) or msUntilRoom(quota, terms, terms.amount)
  local fits = wait == 0 and (quota.blockedUntil <= now or quota.isProbe)
  quota.wait, quota.fits = wait, fits
  return fits or terms.shadow
end

local function decide(quota, terms, receipt, isAdmitted)
  local turn, delay = terms.turn, 0
  local isSpent = isAdmitted and quota.fits
  if isSpent and terms.amount > 0 then
    delay = quota.algorithm.take(quota, terms, now + (terms.lag or 0))
    quota.used, quota.isChanged = quota.used + terms.amount, true
    if receipt then writeReceipt(receipt) end
  elseif terms.block and canEverFit(terms) and quota.wait > (turn and turn.patience or 0) then
    startBlock(quota, terms, quota.wait)
  end
  local answer = conclude(quota, terms, quota.wait, delay)
  if turn then turns.conclude(quota, terms, isSpent, answer) end
  return answer
end

local function adjust(quota, terms, receipt, usedBefore) ${ADJUST_LUA} end

local quotas = {}

-- The steps of one stage are all opened before any is decided, since they pass or fail together.
return function(first, size)
  local isAdmitted = true
  for index = 1, size do
    quotas[index] = quotas[index] or {}
    if not open(quotas[index], first + index - 1, termsOf(first + index - 1)) then isAdmitted = false end
  end
  for index = 1, size do
    local step, quota = first + index - 1, quotas[index]
    local terms, receipt = quota.terms, KEYS[receiptAt[step] or 0]
    if terms.action then
      answers[step] = adjust(quota, terms, receipt, quotas[1].used)
    else
      answers[step] = decide(quota, terms, receipt, isAdmitted)
    end
  end
end`;

/**
 * Runs a batch of steps, one for each of the first keys: the twin of stores/memory/memory-store.ts.
 * It gives each step's answer, then Redis's time. steps.ts writes the batch and reads the answers.
 */
export const QUOTAS_SCRIPT = new RedisScript(`
local batch, none = cjson.decode(ARGV[1]), {}
local termsAt, stageSizes, receiptAt = batch.termsAt or none, batch.stageSizes or none, batch.receiptAt or none
-- A sliding log can be too long to read whole. A key that comes twice is read from what was saved.
local stored = batch.hasLogs and none or redis.call('MGET', unpack(KEYS, 1, batch.steps))
local saved, answers = {}, {}

local function termsOf(step)
  return batch.terms[termsAt[step] or 1]
end

-- Most hits under a sliding window fit, and are a client's first or join the group of its last.
-- These two give the answer to such a hit for half the work of a full decision, or else nothing.
local function startGroup(key, terms)
  local expiry, used = now + terms.window, terms.amount
  if used > terms.capacity or used >= ${MOST_USED} then return end
  local keptUntil = math.ceil(expiry / terms.slice) * terms.slice
  saved[key] = struct.pack('<dddd', expiry, used, expiry, 0)
  redis.call('PSETEX', key, string.format('%d', keptUntil - now), saved[key])
  return used * ${USED_UNIT} + terms.window
end

local function joinNewestGroup(key, value, terms)
  local expiresAt, used, mark, blockedUntil = struct.unpack('<dddd', value)
  local expiry = now + terms.window
  used = used + terms.amount
  if used > terms.capacity or used >= ${MOST_USED} or blockedUntil > now or mark <= now then return end
  if expiresAt > expiry or expiresAt <= expiry - expiry % terms.slice then return end
  if mark == expiresAt then mark = expiry end
  local head = struct.pack('<dddd', expiry, used, mark, blockedUntil)
  redis.call('SETRANGE', key, '0', head)
  saved[key] = #value == #head and head or head .. string.sub(value, #head + 1)
  return used * ${USED_UNIT} + mark - now
end

-- Redis builds a script's functions on each call, so these are built only when they are needed.
local function newStages() ${STAGES_LUA} end

local step, stage, decideStage = 1, 1, nil
while step <= batch.steps do
  local key, terms, size = KEYS[step], termsOf(step), stageSizes[stage] or 1
  if terms.isPlain and size == 1 and not batch.hasLogs and (receiptAt[step] or 0) == 0 then
    local value = saved[key] or stored[step] or ''
    if value == '' then answers[step] = startGroup(key, terms) else answers[step] = joinNewestGroup(key, value, terms) end
  end
  if not answers[step] then
    decideStage = decideStage or newStages()
    decideStage(step, size)
  end
  step, stage = step + size, stage + 1
end
answers[step] = now
return answers`);
