export const LEAKY_BUCKET_LUA = `
local function leakyBucket()
  local used, msUntil, takeTokens, refundTokens, debt = tokenBucket()

  local function take(cost)
    local delay = ceil(debt() / limit)
    takeTokens(cost)
    return delay
  end

  local function refund(cost, turnAt)
    if turnAt == LATEST or turnAt + ceil(cost * window / limit) >= expiresAt then
      refundTokens(cost)
    end
  end

  return used, msUntil, take, refund
end`;
