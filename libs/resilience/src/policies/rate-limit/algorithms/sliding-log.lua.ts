import { CLEAR_USAGE, LATEST, type LuaAlgorithm } from './algorithm.js';

// The log is groups `first` to `last` of the key's own value. Each is two doubles, its expiry and
// its count, and `logged` is the sum of the counts. The first `held` groups are also in `value`,
// until one is written.

/** The bytes before the first group. */
export const LOG_START = 48;

const offsetOf = (index: string): string => `${LOG_START} + (${index} - 1) * 16`;

export const readGroups = (from: string, to: string): string =>
  `call('GETRANGE', key, format('%d', ${offsetOf(from)}), format('%d', ${offsetOf(to)} + 15))`;

/** Declares `expiry` and `count`. */
const readGroup = (index: string): string => `
  local expiry, count = unpackBytes('<dd', ${index} <= held and value or ${readGroups(index, index)},
    ${index} <= held and ${offsetOf(index)} + 1 or 1)`;

const writeGroups = (from: string, bytes: string): string =>
  `call('SETRANGE', key, format('%d', ${offsetOf(from)}), ${bytes})`;

const LOG_NEWEST = `
  last = last + 1
  ${writeGroups('last', `pack('<dd', expiresAt, amount - logged)`)}
  logged, held = amount, 0`;

const END_EMPTY_LOG = 'if logged == 0 then mark, first, last = expiresAt, 1, 0 end';

const MS_UNTIL = `
  local excess = amount - target
  if excess == 1 then
    ms = mark - now
  else
    ms = expiresAt - now
    for index = first, last do
      ${readGroup('index')}
      excess = excess - count
      if excess <= 0 then ms = expiry - now break end
    end
  end`;

/** `slice` is a Lua expression: hits within one slice of time share a group. */
export const slidingLua = (slice: string): LuaAlgorithm => ({
  used: `
    if logged > 0 and mark <= now then
      while first <= last do
        ${readGroup('first')}
        if expiry > now then mark = expiry break end
        amount, logged, first = amount - count, logged - count, first + 1
      end
      ${END_EMPTY_LOG}
      changed = true
    end
    used = amount`,

  msUntil: MS_UNTIL,

  msUntilTurn: `
    if amount + ahead + cost > capacity then
      local perWindow = capacity - capacity % cost
      local windows = math.floor((ahead + cost - 1) / perWindow)
      local target = capacity - (ahead + cost - windows * perWindow)
      if amount > target then ${MS_UNTIL} end
      ms = ms + ceil(windows * window * capacity / rate)
    end`,

  take: `
    local expiry = from + window
    if amount > 0 and expiry - expiry % ${slice} > expiresAt then ${LOG_NEWEST} end
    -- After a failover, Redis's clock may be behind the one that wrote this key.
    if expiry > expiresAt then expiresAt = expiry end
    amount = amount + cost
    if logged == 0 then mark = expiresAt end`,

  refund: `
    if amount > 0 then ${LOG_NEWEST} end
    local owed, latest = cost, chargedAt == ${LATEST}
    for index = last, first, -1 do
      ${readGroup('index')}
      if owed == 0 or (not latest and expiry < chargedAt + window) then break end
      if latest or expiry - expiry % ${slice} <= chargedAt + window then
        local returned = min(owed, count)
        owed, amount = owed - returned, amount - returned
        if returned < count then
          ${writeGroups('index', `pack('<dd', expiry, count - returned)`)}
        else
          if index < last then ${writeGroups('index', readGroups('index + 1', 'last'))} end
          last = last - 1
        end
      end
    end
    if amount == 0 then
      ${CLEAR_USAGE}
    else
      ${readGroup('last')}
      expiresAt, logged, last = expiry, amount - count, last - 1
      if logged > 0 then ${readGroup('first')} mark = expiry end
      ${END_EMPTY_LOG}
    end`,
});
