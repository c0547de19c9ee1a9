import { RedisScript } from '../../../redis/redis-script.js';

/** In every key and channel. Change it whenever a member's form changes. */
export const SLOTS_FORMAT = 'sl1';

/**
 * What a batch does with its instance's lease. `reset` first removes all that the instance had,
 * `use` and `renew` need a lease that is still there, and `leave` gives it up.
 */
export type LeaseStep = 'reset' | 'use' | 'renew' | 'leave';

/** Each ask is a claim's id and then its place: empty if it may not wait, or a rank to be stamped. */
export type PoolBatch = [pool: string, limit: number, report: boolean, asks: string[]];

export type SlotsBatch = [remove: string[], add: string[], pools: PoolBatch[]];

/** `null` if the lease was gone. Otherwise the ids of granted claims, and the new waiters' stamp. */
export type SlotsReply = [granted: string, stamp: string] | null;

export function heldMember(pool: string, instance: string, id: string): string {
  return `h ${pool} ${instance} ${id}`;
}

export function waitingMember(pool: string, place: string, instance: string, id: string): string {
  return `w ${pool} ${place} ${instance} ${id}`;
}

/**
 * One sorted set, read by member, holds all of a queue: `! <instance> <expiry>` for each lease, and
 * the two forms above. A freed slot goes to the first waiter, whose instance is told on its channel.
 */
export const SLOTS_SCRIPT = new RedisScript(`
local key, me, step, leaseMs, channel = KEYS[1], ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local remove, add, pools = unpack(cjson.decode(ARGV[5]))

local function starting(prefix, most)
  return redis.call('ZRANGEBYLEX', key, '[' .. prefix .. ' ', '(' .. prefix .. '!', 'LIMIT', '0', most)
end
local function inChunks(command, values)
  for from = 1, #values, 2000 do
    redis.call(command, key, unpack(values, from, math.min(from + 1999, #values)))
  end
end
local function put(member)
  add[#add + 1] = '0'
  add[#add + 1] = member
end

if step == 'use' or step == 'renew' then
  if not starting('! ' .. me, '1')[1] then return false end
end

-- Redis keeps a small set as a list, which each look would scan, until it has had a long member.
local LONG_MEMBER = '${'#'.repeat(65)}'
local lastExpiry
if step ~= 'use' then
  local ended, anyEnded = {}, false
  lastExpiry = now + leaseMs
  for _, lease in ipairs(starting('!', '-1')) do
    local instance, expiry = string.match(lease, '^! (%S+) (%d+)$')
    local ends = tonumber(expiry) <= now
    if instance == me then ends = step == 'reset' end
    if ends or instance == me then remove[#remove + 1] = lease end
    if ends then ended[instance], anyEnded = true, true end
    lastExpiry = math.max(lastExpiry, tonumber(expiry))
  end
  if anyEnded then
    for _, member in ipairs(redis.call('ZRANGEBYLEX', key, '[h', '+')) do
      if ended[string.match(member, ' (%S+) %S+$')] then remove[#remove + 1] = member end
    end
  end
  if step ~= 'leave' then put(string.format('! %s %d', me, now + leaseMs)) end
  put(LONG_MEMBER)
end
inChunks('ZREM', remove)
inChunks('ZADD', add)
if lastExpiry then redis.call('PEXPIRE', key, lastExpiry - now) end

remove, add = { lastExpiry and LONG_MEMBER }, {}
local mine, others, none, stamp = {}, {}, {}, ''
-- With many keys, one look spares a look for each.
local mayHaveWaiters = #pools == 1 or starting('w', '1')[1]
for _, batch in ipairs(pools) do
  local pool, limit, report, asks = batch[1], batch[2], batch[3], batch[4]
  if report then
    for _, member in ipairs(starting('h ' .. pool .. ' ' .. me, '-1')) do
      mine[#mine + 1] = string.match(member, '%S+$')
    end
  end
  local free = 0
  if mayHaveWaiters or asks[1] then
    free = limit - redis.call('ZLEXCOUNT', key, '[h ' .. pool .. ' ', '(h ' .. pool .. '!')
  end
  for _, waiter in ipairs(mayHaveWaiters and free > 0 and starting('w ' .. pool, free) or none) do
    local instance, id = string.match(waiter, '^w %S+ %d+ (%S+) (%S+)$')
    remove[#remove + 1] = waiter
    put('h ' .. pool .. ' ' .. instance .. ' ' .. id)
    free = free - 1
    if instance == me then mine[#mine + 1] = id
    else others[instance] = (others[instance] or '') .. ' ' .. id end
  end
  for index = 1, #asks, 2 do
    local id, place = asks[index], asks[index + 1]
    if free > 0 then
      put('h ' .. pool .. ' ' .. me .. ' ' .. id)
      free = free - 1
      mine[#mine + 1] = id
    elseif place ~= '' then
      if stamp == '' then stamp = clock[1] .. string.sub('00000' .. clock[2], -6) end
      put('w ' .. pool .. ' ' .. (#place == 1 and place .. stamp or place) .. ' ' .. me .. ' ' .. id)
    end
  end
end
inChunks('ZADD', add)
inChunks('ZREM', remove)
for instance, ids in pairs(others) do redis.call('PUBLISH', channel .. instance, ids) end
return { table.concat(mine, ' '), stamp }`);
