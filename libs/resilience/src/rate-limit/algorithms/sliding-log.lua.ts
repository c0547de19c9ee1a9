/** The log is groups `first` to `last` of the key's own value, read and written in place. */
export const SLIDING_LOG_LUA = `
local function slidingLog(slice)
  local function isLaterSlice(time, other) return time - time % slice > other end

  local function logNewest()
    last = last + 1
    writeGroups(last, pack(GROUP, expiresAt, amount - logged))
    logged = amount
  end

  local function findOldest()
    if logged > 0 then mark = readGroup(first) else mark, first, last = expiresAt, 1, 0 end
  end

  local function used()
    if logged == 0 or mark > now then return amount end
    while first <= last do
      local expiry, count = readGroup(first)
      if expiry > now then break end
      amount, logged, first = amount - count, logged - count, first + 1
    end
    findOldest()
    changed = true
    return amount
  end

  local function msUntil(target)
    local excess = amount - target
    if excess == 1 then return mark - now end
    for index = first, last do
      local expiry, count = readGroup(index)
      excess = excess - count
      if excess <= 0 then return expiry - now end
    end
    return expiresAt - now
  end

  local function take(cost)
    local expiry = now + window
    if amount > 0 and isLaterSlice(expiry, expiresAt) then logNewest() end
    -- After a failover, Redis's clock may be behind the one that wrote this key.
    if expiry > expiresAt then expiresAt = expiry end
    amount = amount + cost
    if logged == 0 then mark = expiresAt end
    return 0
  end

  local function refund(cost, chargedAt)
    if amount == 0 then return end
    logNewest()
    for index = last, first, -1 do
      local expiry, count = readGroup(index)
      if cost == 0 or (chargedAt ~= LATEST and expiry < chargedAt + window) then break end
      if chargedAt == LATEST or not isLaterSlice(expiry, chargedAt + window) then
        local returned = min(cost, count)
        cost, amount = cost - returned, amount - returned
        if returned < count then
          writeGroups(index, pack(GROUP, expiry, count - returned))
        else
          if index < last then writeGroups(index, readGroups(index + 1, last)) end
          last = last - 1
        end
      end
    end
    if amount == 0 then return clearUsage() end
    local expiry, count = readGroup(last)
    expiresAt, logged, last = expiry, amount - count, last - 1
    findOldest()
  end

  return used, msUntil, take, refund
end`;
