import { CLEAR_USAGE, type LuaAlgorithm } from './algorithm.lua.js';
import { LONGEST_REFILL_MS } from './token-bucket.js';

export const FIND_DEBT = `
  local debt = now > mark and amount - (now - mark) * limit or amount
  if debt < 0 then debt = 0 end`;

const SET_DEBT = `
  amount, mark = debt, now
  expiresAt = now + min(ceil(debt / limit), ${LONGEST_REFILL_MS})`;

export const TOKEN_BUCKET_LUA: LuaAlgorithm = {
  used: `${FIND_DEBT}
    used = ceil(debt / window)`,

  msUntil: `${FIND_DEBT}
    ms = min(ceil((debt - target * window) / limit), expiresAt - now)`,

  take: `${FIND_DEBT}
    debt = debt + quantity * window
    ${SET_DEBT}`,

  refund: `${FIND_DEBT}
    debt = debt - quantity * window
    if debt > 0 then ${SET_DEBT} else ${CLEAR_USAGE} end`,
};
