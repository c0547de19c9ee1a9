import { CLEAR_USAGE, LATEST, type LuaAlgorithm } from './algorithm.js';
import { LONGEST_REFILL_MS } from './buckets.js';

/** Calling `ceil` and `min` would add a tenth to the cost of a decision. */
const roundUp = (variable: string, value: string, most = '1e300'): string => `
  ${variable} = ${value}
  if ${variable} >= ${most} then ${variable} = ${most} else ${variable} = ${variable} + -${variable} % 1 end`;

const FIND_DEBT = `
  local debt = now > mark and amount - (now - mark) * rate or amount
  if debt < 0 then debt = 0 end`;

const SET_DEBT = `
  ${roundUp('expiresAt', 'debt / rate', `${LONGEST_REFILL_MS}`)}
  amount, expiresAt = debt, mark + expiresAt`;

const ADD_DEBT = `
  -- A mark far ahead is no margin: it was written by another server's clock, before a failover.
  if debt == 0 then mark = from elseif mark < now or mark > now + 1000 then mark = now end
  debt = debt + cost * window
  ${SET_DEBT}`;

export const TOKEN_BUCKET_LUA: LuaAlgorithm = {
  used: `${FIND_DEBT}
    ${roundUp('used', 'debt / window')}`,

  msUntil: `${FIND_DEBT}
    ${roundUp('ms', '(debt - target * window) / rate', 'expiresAt - now')}`,

  msUntilTurn: `${FIND_DEBT}
    ms = max(0, ceil((debt - (capacity - cost - ahead) * window) / rate))`,

  take: `${FIND_DEBT} ${ADD_DEBT}`,

  refund: `${FIND_DEBT}
    debt, mark = debt - cost * window, now
    if debt > 0 then ${SET_DEBT} else ${CLEAR_USAGE} end`,
};

export const LEAKY_BUCKET_LUA: LuaAlgorithm = {
  ...TOKEN_BUCKET_LUA,

  msUntilTurn: `${FIND_DEBT}
    ms = ceil((debt + ahead * window) / rate)`,

  take: `${FIND_DEBT}
    if debt > 0 then delay = ceil(debt / rate) end
    ${ADD_DEBT}
    if delay > 0 then delay = delay + mark - now end`,

  refund: `
    if chargedAt == ${LATEST} or chargedAt + ceil(cost * window / rate) >= expiresAt then
      ${TOKEN_BUCKET_LUA.refund}
    end`,
};
