/**
 * Loads one key into the script's variables and saves it again. The value is four doubles: expiry,
 * amount, mark and end of block. A sliding log follows them with its total, its range, its groups.
 */
export const RECORD_LUA = `
local call, pack, unpackBytes = redis.call, struct.pack, struct.unpack
local SHORT, LONG, GROUP = '<dddd', '<dddddI4I4', '<dd'
local SHORT_SIZE, LONG_SIZE, GROUP_SIZE = 32, 48, 16

local key, changed
local expiresAt, amount, mark, blockedUntil, logged, first, last
local saved = {}

local function clearUsage()
  expiresAt, amount, mark, logged, first, last = 0, 0, 0, 0, 1, 0
end

local function readGroups(from, to)
  return call('GETRANGE', key, LONG_SIZE + (from - 1) * GROUP_SIZE, LONG_SIZE + to * GROUP_SIZE - 1)
end

local function readGroup(index) return unpackBytes(GROUP, readGroups(index, index)) end

local function writeGroups(from, bytes)
  call('SETRANGE', key, LONG_SIZE + (from - 1) * GROUP_SIZE, bytes)
end

local function load(name, value)
  key, changed = name, false
  value = saved[name] or value
  local size = value and #value or 0
  if size >= LONG_SIZE then
    expiresAt, amount, mark, blockedUntil, logged, first, last = unpackBytes(LONG, value)
  elseif size == SHORT_SIZE then
    expiresAt, amount, mark, blockedUntil = unpackBytes(SHORT, value)
    logged, first, last = 0, 1, 0
  else
    expiresAt, blockedUntil = 0, 0
  end
  if expiresAt <= now then clearUsage() end
end

local lastTtl, lastTtlText

local function save()
  local ttl = (expiresAt > blockedUntil and expiresAt or blockedUntil) - now
  if ttl <= 0 then
    saved[key] = ''
    return call('DEL', key)
  end
  if ttl ~= lastTtl then lastTtl, lastTtlText = ttl, string.format('%d', ttl) end
  if logged == 0 then
    local value = pack(SHORT, expiresAt, amount, mark, blockedUntil)
    saved[key] = value
    return call('PSETEX', key, lastTtlText, value)
  end
  local groups
  if first > last / 2 + 1 then groups, first, last = readGroups(first, last), 1, last - first + 1 end
  local header = pack(LONG, expiresAt, amount, mark, blockedUntil, logged, first, last)
  saved[key] = header
  if groups then return call('PSETEX', key, lastTtlText, header .. groups) end
  call('SETRANGE', key, '0', header)
  call('PEXPIRE', key, lastTtlText)
end`;
