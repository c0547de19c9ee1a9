import { LATEST, type LuaAlgorithm } from './algorithm.js';

/** Lua has no time zones, so a calendar's terms have the `boundaries` around now. */
export const FIXED_WINDOW_LUA: LuaAlgorithm = `
local fixed = {}

local function startOf(usage, terms)
  return terms.boundaries and usage.mark or usage.expiresAt - terms.window
end

local function endOf(terms, firstHitAt)
  if not terms.boundaries then return firstHitAt + terms.window end
  local periodStart, periodEnd, nextEnd = unpack(terms.boundaries)
  if now < periodStart then return periodStart end
  return now < periodEnd and periodEnd or nextEnd
end

function fixed.used(usage)
  return usage.amount
end

function fixed.msUntil(usage)
  return usage.expiresAt - now
end

function fixed.msUntilTurn(usage, terms, ahead)
  local capacity, cost = terms.capacity, terms.amount
  local left = max(0, capacity - usage.amount)
  if ahead + cost <= left then return 0 end
  local windows = ceil((ahead + cost - left + left % cost) / (capacity - capacity % cost))
  local endsAt = usage.amount > 0 and usage.expiresAt or endOf(terms, now)
  return endsAt - now + ceil((windows - 1) * terms.window * capacity / terms.rate)
end

function fixed.take(usage, terms, from)
  if usage.amount == 0 then
    usage.expiresAt = endOf(terms, from)
    if terms.boundaries then usage.mark = now end
  end
  usage.amount = usage.amount + terms.amount
  return 0
end

function fixed.refund(usage, terms, chargedAt)
  if chargedAt ~= ${LATEST} and chargedAt < startOf(usage, terms) then return end
  usage.amount = usage.amount - terms.amount
  if usage.amount <= 0 then clearUsage(usage) end
end

return fixed`;
