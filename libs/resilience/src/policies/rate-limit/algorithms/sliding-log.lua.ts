import { LATEST, type LuaAlgorithm } from './algorithm.js';

/**
 * The log is the groups `usage.first` to `usage.last`, and `usage.logged` is the sum of their
 * counts. stores/redis/usage.lua.ts reads and writes them.
 */
export const SLIDING_LOG_LUA: LuaAlgorithm = `
local log = {}

local function isLaterSlice(terms, time, other)
  local slice = tag == 'sl' and 1 or terms.slice
  return time - time % slice > other
end

local function logNewest(usage)
  usage.last = usage.last + 1
  writeGroups(usage, usage.last, struct.pack('<dd', usage.expiresAt, usage.amount - usage.logged))
  usage.logged = usage.amount
end

local function markOldest(usage)
  if usage.logged > 0 then
    usage.mark = readGroup(usage, usage.first)
  else
    usage.mark, usage.first, usage.last = usage.expiresAt, 1, 0
  end
end

function log.used(usage)
  while usage.logged > 0 and usage.mark <= now do
    local _, count = readGroup(usage, usage.first)
    usage.amount, usage.logged = usage.amount - count, usage.logged - count
    usage.first, usage.isChanged = usage.first + 1, true
    markOldest(usage)
  end
  return usage.amount
end

function log.msUntil(usage, terms, target)
  local excess = usage.amount - target
  if excess == 1 then return usage.mark - now end
  for index = usage.first, usage.last do
    local expiry, count = readGroup(usage, index)
    excess = excess - count
    if excess <= 0 then return expiry - now end
  end
  return usage.expiresAt - now
end

function log.msUntilTurn(usage, terms, ahead)
  local capacity, cost = terms.capacity, terms.amount
  if usage.amount + ahead + cost <= capacity then return 0 end
  local perWindow = capacity - capacity % cost
  local windows = math.floor((ahead + cost - 1) / perWindow)
  local target = capacity - (ahead + cost - windows * perWindow)
  local firstMs = usage.amount > target and log.msUntil(usage, terms, target) or 0
  return firstMs + ceil(windows * terms.window * capacity / terms.rate)
end

function log.take(usage, terms, from)
  local expiresAt = from + terms.window
  if usage.amount > 0 and isLaterSlice(terms, expiresAt, usage.expiresAt) then logNewest(usage) end
  -- After a failover, Redis's clock may be behind the one that wrote this key.
  if expiresAt > usage.expiresAt then usage.expiresAt = expiresAt end
  usage.amount = usage.amount + terms.amount
  if usage.logged == 0 then usage.mark = usage.expiresAt end
  return 0
end

function log.refund(usage, terms, chargedAt)
  if usage.amount == 0 then return end
  logNewest(usage)
  local owed, expiresAt, isLatest = terms.amount, chargedAt + terms.window, chargedAt == ${LATEST}
  for index = usage.last, usage.first, -1 do
    local expiry, count = readGroup(usage, index)
    if owed == 0 or (not isLatest and expiry < expiresAt) then break end
    if isLatest or not isLaterSlice(terms, expiry, expiresAt) then
      local returned = min(owed, count)
      owed, usage.amount = owed - returned, usage.amount - returned
      if returned < count then
        writeGroups(usage, index, struct.pack('<dd', expiry, count - returned))
      else
        if index < usage.last then writeGroups(usage, index, fetchGroups(usage, index + 1, usage.last)) end
        usage.last = usage.last - 1
      end
    end
  end
  if usage.amount == 0 then return clearUsage(usage) end
  -- The newest group is kept outside the log.
  local expiry, count = readGroup(usage, usage.last)
  usage.expiresAt, usage.logged, usage.last = expiry, usage.amount - count, usage.last - 1
  markOldest(usage)
end

return log`;
