import { LATEST, type LuaAlgorithm } from './algorithm.js';
import { LONGEST_REFILL_MS } from './buckets.js';

export const TOKEN_BUCKET_LUA: LuaAlgorithm = `
local bucket = {}

local function debtOf(usage, terms)
  return max(0, usage.amount - max(0, now - usage.mark) * terms.rate)
end

local function setDebt(usage, terms, mark, debt)
  usage.amount, usage.mark = debt, mark
  usage.expiresAt = mark + min(ceil(debt / terms.rate), ${LONGEST_REFILL_MS})
end

function bucket.msUntilDebt(usage, terms, permits)
  return ceil((debtOf(usage, terms) - permits * terms.window) / terms.rate)
end

function bucket.used(usage, terms)
  return ceil(debtOf(usage, terms) / terms.window)
end

function bucket.msUntil(usage, terms, target)
  return min(bucket.msUntilDebt(usage, terms, target), usage.expiresAt - now)
end

function bucket.msUntilTurn(usage, terms, ahead)
  return max(0, bucket.msUntilDebt(usage, terms, terms.capacity - terms.amount - ahead))
end

function bucket.take(usage, terms, from)
  local debt, mark = debtOf(usage, terms), max(now, usage.mark)
  if debt == 0 then
    mark = from
  elseif mark > now + 1000 then
    -- A mark far ahead is no margin: it was written by another server's clock, before a failover.
    mark = now
  end
  setDebt(usage, terms, mark, debt + terms.amount * terms.window)
  return 0
end

function bucket.refund(usage, terms)
  local debt = debtOf(usage, terms) - terms.amount * terms.window
  if debt > 0 then setDebt(usage, terms, now, debt) else clearUsage(usage) end
end

return bucket`;

export const LEAKY_BUCKET_LUA: LuaAlgorithm = `
local bucket = tokenBucket()
local takeTokens, refundTokens = bucket.take, bucket.refund

function bucket.msUntilTurn(usage, terms, ahead)
  return bucket.msUntilDebt(usage, terms, -ahead)
end

function bucket.take(usage, terms, from)
  local drainMs = bucket.msUntilDebt(usage, terms, 0)
  takeTokens(usage, terms, from)
  return drainMs > 0 and drainMs + usage.mark - now or 0
end

function bucket.refund(usage, terms, turnAt)
  local turnEndsAt = turnAt + ceil(terms.amount * terms.window / terms.rate)
  if turnAt == ${LATEST} or turnEndsAt >= usage.expiresAt then refundTokens(usage, terms) end
end

return bucket`;
