import { LATEST } from './algorithm.js';
import type { LuaAlgorithm } from './algorithm.lua.js';
import { FIND_DEBT, TOKEN_BUCKET_LUA } from './token-bucket.lua.js';

export const LEAKY_BUCKET_LUA: LuaAlgorithm = {
  ...TOKEN_BUCKET_LUA,

  take: `${FIND_DEBT}
    delay = ceil(debt / limit)
    ${TOKEN_BUCKET_LUA.take}`,

  refund: `
    if chargedAt == ${LATEST} or chargedAt + ceil(quantity * window / limit) >= expiresAt then
      ${TOKEN_BUCKET_LUA.refund}
    end`,
};
