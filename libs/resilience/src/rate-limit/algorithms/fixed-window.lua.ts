export const FIXED_WINDOW_LUA = `
local function fixedWindow()
  local function used() return amount end

  local function msUntil() return expiresAt - now end

  local function take(cost)
    if amount == 0 then expiresAt = now + window end
    amount = amount + cost
    return 0
  end

  local function refund(cost, chargedAt)
    if chargedAt ~= LATEST and chargedAt < expiresAt - window then return end
    amount = amount - cost
    if amount <= 0 then clearUsage() end
  end

  return used, msUntil, take, refund
end`;
