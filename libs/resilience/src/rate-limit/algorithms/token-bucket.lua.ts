import { LONGEST_REFILL_MS } from './token-bucket.js';

export const TOKEN_BUCKET_LUA = `
local function tokenBucket()
  local function debt()
    local left = now > mark and amount - (now - mark) * limit or amount
    return left > 0 and left or 0
  end

  local function setDebt(owed)
    amount, mark = owed, now
    expiresAt = now + min(ceil(owed / limit), ${LONGEST_REFILL_MS})
  end

  local function used() return ceil(debt() / window) end

  local function msUntil(target)
    return min(ceil((debt() - target * window) / limit), expiresAt - now)
  end

  local function take(cost)
    setDebt(debt() + cost * window)
    return 0
  end

  local function refund(cost)
    local owed = debt() - cost * window
    if owed > 0 then setDebt(owed) else clearUsage() end
  end

  return used, msUntil, take, refund, debt
end`;
