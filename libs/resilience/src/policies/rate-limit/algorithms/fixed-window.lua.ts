import { LATEST } from './algorithm.js';
import { CLEAR_USAGE, type LuaAlgorithm } from './algorithm.lua.js';

export const FIXED_WINDOW_LUA: LuaAlgorithm = {
  used: 'used = amount',

  msUntil: 'ms = expiresAt - now',

  take: `
    if amount == 0 then expiresAt = now + window end
    amount = amount + quantity`,

  refund: `
    if chargedAt == ${LATEST} or chargedAt >= expiresAt - window then
      amount = amount - quantity
      if amount <= 0 then ${CLEAR_USAGE} end
    end`,
};
