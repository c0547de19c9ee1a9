import { CLEAR_USAGE, LATEST, type LuaAlgorithm } from './algorithm.js';

/** `start` is the present window's; `end` and `begin` are for one that starts with this hit. */
const fixedLua = (start: string, end: string, begin = ''): LuaAlgorithm => ({
  used: 'used = amount',

  msUntil: 'ms = expiresAt - now',

  msUntilTurn: `
    local left, from = max(0, capacity - amount), now
    if ahead + cost > left then
      local windows = ceil((ahead + cost - left + left % cost) / (capacity - capacity % cost))
      ms = (amount > 0 and expiresAt or ${end}) - now + ceil((windows - 1) * window * capacity / rate)
    end`,

  take: `
    if amount == 0 then expiresAt = ${end} ${begin} end
    amount = amount + cost`,

  refund: `
    if chargedAt == ${LATEST} or chargedAt >= ${start} then
      amount = amount - cost
      if amount <= 0 then ${CLEAR_USAGE} end
    end`,
});

export const FIXED_WINDOW_LUA = fixedLua('expiresAt - window', 'from + window');

/** Lua has no time zones, so it is given the boundaries around now, and Redis's clock picks one. */
export const CALENDAR_WINDOW_LUA = fixedLua(
  'mark',
  '(now < ends[1] and ends[1] or now < ends[2] and ends[2] or ends[3])',
  'mark = now',
);
