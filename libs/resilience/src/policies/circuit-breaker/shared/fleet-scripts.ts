import { RedisScript } from '../../../redis/redis-script.js';
import { MAX_KEYED_CIRCUITS } from '../circuit-group.js';

// A policy is one hash with a JSON record for each circuit that has ever opened. A closed circuit
// keeps its record, so that a missing one means that Redis does not know, not that all is well.
// A pause is an open record with `paused` set, which a release that knows no pauses can still read.

const KEEP_MS = 60 * 60 * 1000;
const KEEP_FORCED_MS = 365 * 24 * KEEP_MS;

export type FleetState = 'closed' | 'open' | 'paused' | 'forced';

export type SyncReply = [state: FleetState, openForMs: number, granted: 0 | 1];

/** Takes one instance's news and its request about a probe; answers with the fleet's state. */
export const SYNC = new RedisScript(`
local hash, id, news, onlyIfUnknown, request, token = KEYS[1], ARGV[1], ARGV[2], ARGV[3] == '1', ARGV[5], ARGV[6]
local openMs, leaseMs, probes = tonumber(ARGV[4]), tonumber(ARGV[7]), tonumber(ARGV[8])
local stored = redis.call('HGET', hash, id)
local record = stored and cjson.decode(stored) or { state = 'closed' }
local changed, granted = false, false

local function become(state)
  record, changed = { state = state, probeAt = now + openMs, passed = 0, leases = {} }, true
end

local function probing()
  return record.state == 'open' and record.probeAt <= now
end

local function makeRoom()
  local victim
  local sample = redis.call('HRANDFIELD', hash, 8, 'WITHVALUES')
  for i = 1, #sample, 2 do
    local state = cjson.decode(sample[i + 1]).state
    if not victim or state == 'closed' or (state == 'open' and victim.state == 'forced') then
      victim = { id = sample[i], state = state }
    end
  end
  redis.call('HDEL', hash, victim.id)
end

if record.paused and probing() then become('closed') end

if not (stored and onlyIfUnknown) then
  local mayOpen = record.state == 'closed' or (probing() and openMs > 0)
    or (record.paused and now + openMs > record.probeAt)
  if news == 'forced' then
    become('forced')
  elseif news == 'open' and mayOpen then
    become('open')
  elseif news == 'paused' and mayOpen and openMs > 0 then
    become('open')
    record.paused = true
  elseif news == 'reset' or (news == 'recovered' and (probing() or not stored)) then
    become('closed')
  end
end

local leasing = request ~= 'none' and probing()
if leasing then
  local leases, taken = record.leases, record.passed
  local holds = leases[token] ~= nil
  leases[token] = nil
  for other, expiresAt in pairs(leases) do
    if expiresAt <= now then leases[other] = nil else taken = taken + 1 end
  end
  -- With no lease out there is always room, even if another release needs fewer probes.
  local room = taken < probes or next(leases) == nil
  granted = (request == 'claim' and room) or (request == 'renew' and holds)
  if granted then leases[token] = now + leaseMs end
  if request == 'pass' and holds then
    record.passed = record.passed + 1
    if record.passed >= probes then become('closed') end
  end
end

if changed or leasing then
  if not stored and redis.call('HLEN', hash) > ${MAX_KEYED_CIRCUITS} then makeRoom() end
  redis.call('HSET', hash, id, cjson.encode(record))
  local keepMs = record.state == 'forced' and ${KEEP_FORCED_MS} or openMs + ${KEEP_MS}
  if redis.call('PTTL', hash) < keepMs then redis.call('PEXPIRE', hash, keepMs) end
end
if changed then redis.call('PUBLISH', hash, id) end
return { record.paused and 'paused' or record.state, math.max(0, (record.probeAt or 0) - now), granted and 1 or 0 }`);

/** The ids of the circuits that are not closed. */
export const LIST_UNCLOSED = new RedisScript(`
local ids, fields = {}, redis.call('HGETALL', KEYS[1])
for i = 1, #fields, 2 do
  if cjson.decode(fields[i + 1]).state ~= 'closed' then ids[#ids + 1] = fields[i] end
end
return ids`);
