import { RedisScript } from '../../../redis/redis-script.js';

/** In every key and channel. Change it whenever a member's form changes. */
export const SLOTS_FORMAT = 'sl1';

/** The message that has an instance renew its lease, and look for slots. Any other lists claims. */
export const CATCH_UP = '!';

/**
 * What a batch does with its instance's lease. `reset` first removes all that the instance had,
 * `use` and `renew` need a lease that is still there, and `leave` gives it up.
 */
export type LeaseStep = 'reset' | 'use' | 'renew' | 'leave';

export interface PoolBatch {
  pool: string;
  limit: number;
  /** Whether to list all of this instance's slots. */
  report: boolean;
  /** The claims that were told of a slot, and now take it. */
  collects: string[];
  /** Each is a claim's id and then its place: empty if it may not wait, or a rank to be stamped. */
  asks: string[];
}

export interface SlotsBatch {
  remove: string[];
  add: string[];
  pools: PoolBatch[];
  /** The instances whose waiters are to lose their places. */
  silent: string[];
}

/** What the instance turned out to have lost, in which case the batch did nothing. */
export type Loss = 'lease' | 'places';

/** The ids of granted claims, and the new waiters' stamp. */
export type SlotsReply = [granted: string, stamp: string] | Loss;

export function heldMember(pool: string, instance: string, id: string): string {
  return `h ${pool} ${instance} ${id}`;
}

/** What stands for a claim from when it waits until it has collected its slot. */
export function waitingMembers(
  pool: string,
  place: string,
  instance: string,
  id: string,
): string[] {
  return [`w ${pool} ${place} ${instance} ${id}`, `o ${instance} ${id}`];
}

/**
 * One sorted set, read by member, holds all of a queue: the forms above, `! <instance> <expiry>` for
 * each lease, and `x <instance> -` for one that has lost its places. A freed slot goes to the first
 * waiter, whose instance is told on its channel. It is not in use until that has collected it.
 */
export const SLOTS_SCRIPT = new RedisScript(`
local key, me, step, leaseMs, channel = KEYS[1], ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local batch = cjson.decode(ARGV[5])
local toRemove, toAdd = {}, {}
local granted, messages, stamp = {}, {}, ''

local function starting(prefix, most)
  return redis.call('ZRANGEBYLEX', key, '[' .. prefix .. ' ', '(' .. prefix .. '!', 'LIMIT', '0', most)
end

local function has(member)
  return redis.call('ZSCORE', key, member) ~= false
end

local function remove(member)
  toRemove[#toRemove + 1] = member
end

local function add(member)
  toAdd[#toAdd + 1] = '0'
  toAdd[#toAdd + 1] = member
end

local function inChunks(command, values)
  for from = 1, #values, 2000 do
    redis.call(command, key, unpack(values, from, math.min(from + 1999, #values)))
  end
end

-- Adding comes first, since a set that is emptied on the way would lose its expiry.
local function write()
  inChunks('ZADD', toAdd)
  inChunks('ZREM', toRemove)
  toRemove, toAdd = {}, {}
end

-- Every member but a lease ends with an instance and a claim's id.
local function removeClaims(matches)
  for _, member in ipairs(redis.call('ZRANGEBYLEX', key, '[h', '+')) do
    if matches(string.match(member, ' (%S+) (%S+)$')) then remove(member) end
  end
end

-- Removes the leases that have ended, with all that they held. Gives the latest expiry.
local function sweepLeases()
  local ended, lastExpiry = {}, now + leaseMs
  for _, lease in ipairs(starting('!', '-1')) do
    local instance, expiry = string.match(lease, '^! (%S+) (%d+)$')
    local ends = tonumber(expiry) <= now
    if instance == me then ends = step == 'reset' end
    if ends or instance == me then redis.call('ZREM', key, lease) end
    if ends then ended[instance] = true end
    lastExpiry = math.max(lastExpiry, tonumber(expiry))
  end
  if next(ended) then removeClaims(function(instance) return ended[instance] end) end
  return lastExpiry
end

-- An instance that has gone silent keeps only the slots that it is using.
local function sweepWaiters(silent)
  local waiting = {}
  for _, member in ipairs(starting('o ' .. silent, '-1')) do waiting[string.match(member, '%S+$')] = true end
  if not next(waiting) then return end
  removeClaims(function(instance, id) return instance == silent and waiting[id] end)
  add('x ' .. silent .. ' -')
  for _, lease in ipairs(starting('!', '-1')) do messages[string.match(lease, '^! (%S+)')] = ' ${CATCH_UP}' end
end

local function collect(id)
  granted[#granted + 1] = id
  remove('o ' .. me .. ' ' .. id)
end

local function serveWaiters(pool, free)
  local waiters = starting('w ' .. pool, free)
  for _, waiter in ipairs(waiters) do
    local instance, id = string.match(waiter, '^w %S+ %d+ (%S+) (%S+)$')
    remove(waiter)
    add('h ' .. pool .. ' ' .. instance .. ' ' .. id)
    if instance == me then collect(id) else messages[instance] = (messages[instance] or '') .. ' ' .. id end
  end
  return free - #waiters
end

local function serveAsks(pool, asks, free)
  for index = 1, #asks, 2 do
    local id, place = asks[index], asks[index + 1]
    if free > 0 then
      add('h ' .. pool .. ' ' .. me .. ' ' .. id)
      granted[#granted + 1], free = id, free - 1
    elseif place ~= '' then
      if stamp == '' then stamp = clock[1] .. string.sub('00000' .. clock[2], -6) end
      add('w ' .. pool .. ' ' .. (#place == 1 and place .. stamp or place) .. ' ' .. me .. ' ' .. id)
      add('o ' .. me .. ' ' .. id)
    end
  end
end

local function serve(changes, mayHaveWaiters)
  local pool, mine = changes.pool, 'h ' .. changes.pool .. ' ' .. me
  if changes.report then
    for _, member in ipairs(starting(mine, '-1')) do collect(string.match(member, '%S+$')) end
  else
    for _, id in ipairs(changes.collects) do
      if has(mine .. ' ' .. id) then collect(id) end
    end
  end
  if not mayHaveWaiters and not changes.asks[1] then return end
  local free = changes.limit - redis.call('ZLEXCOUNT', key, '[h ' .. pool .. ' ', '(h ' .. pool .. '!')
  if mayHaveWaiters and free > 0 then free = serveWaiters(pool, free) end
  serveAsks(pool, changes.asks, free)
end

if (step == 'use' or step == 'renew') and not starting('! ' .. me, '1')[1] then return 'lease' end
if step == 'renew' and has('x ' .. me .. ' -') then return 'places' end

-- Redis keeps a small set as a list, which each look would scan, until it has had a long member.
local LONG_MEMBER = '${'#'.repeat(65)}'
local lastExpiry = step ~= 'use' and sweepLeases()
if lastExpiry then add(LONG_MEMBER) end
if step == 'leave' then remove('x ' .. me .. ' -') end
if step == 'reset' or step == 'renew' then add(string.format('! %s %d', me, now + leaseMs)) end
for _, instance in ipairs(batch.silent) do sweepWaiters(instance) end
for _, member in ipairs(batch.remove) do remove(member) end
for _, member in ipairs(batch.add) do add(member) end
write()
if lastExpiry then
  redis.call('PEXPIRE', key, lastExpiry - now)
  remove(LONG_MEMBER)
end

-- With many keys, one look spares a look for each.
local mayHaveWaiters = #batch.pools == 1 or starting('w', '1')[1]
for _, changes in ipairs(batch.pools) do serve(changes, mayHaveWaiters) end
write()
for instance, message in pairs(messages) do redis.call('PUBLISH', channel .. instance, message) end
return { table.concat(granted, ' '), stamp }`);
