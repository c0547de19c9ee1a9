import { ADVICE_KEPT_MS, PROBE_EVERY_MS } from '../advice.js';

export const ADVICE_SUFFIX = ':advice1';

/** The twin of stores/advice.ts: the body of a function that returns the functions of an advice. */
export const ADVICE_LUA = `
local advise = {}

function advise.load(quotaKey)
  local advice = { key = quotaKey .. '${ADVICE_SUFFIX}' }
  advice.spent, advice.heard, advice.ceiling, advice.resetAt, advice.pausedUntil, advice.probeAt =
    struct.unpack('<dddddd', call('GET', advice.key) or struct.pack('<dddddd', 0, 0, 0, 0, 0, 0))
  return advice
end

local function save(advice)
  local keptMs = max(now, advice.resetAt, advice.pausedUntil) - now + ${ADVICE_KEPT_MS}
  call('PSETEX', advice.key, whole(keptMs), struct.pack('<dddddd',
    advice.spent, advice.heard, advice.ceiling, advice.resetAt, advice.pausedUntil, advice.probeAt))
end

function advise.msUntilRoom(advice, permits)
  return advice.spent + permits > advice.ceiling and max(0, advice.resetAt - now) or 0
end

function advise.isProbeDue(advice, blockedUntil)
  return advice.probeAt <= now and blockedUntil <= max(now, advice.pausedUntil)
end

function advise.spend(advice, permits, isProbe)
  advice.spent = advice.spent + permits
  if isProbe then advice.probeAt = now + ${PROBE_EVERY_MS} end
  save(advice)
end

function advise.pause(advice, ms)
  advice.pausedUntil = max(advice.pausedUntil, now + ms)
  advice.probeAt = now + ${PROBE_EVERY_MS}
  save(advice)
end

function advise.follow(advice, serial, remaining, resetMs)
  if serial < advice.heard then return end
  advice.heard = min(serial, advice.spent)
  advice.ceiling, advice.resetAt = advice.heard + remaining, now + resetMs
  advice.probeAt = now + ${PROBE_EVERY_MS}
  save(advice)
end

function advise.withdraw(advice)
  if advice.resetAt <= now and advice.pausedUntil <= now then return end
  advice.resetAt, advice.pausedUntil = 0, 0
  save(advice)
end

return advise`;
