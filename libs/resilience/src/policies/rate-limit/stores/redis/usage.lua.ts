/** The bytes of a value before the first group of its log. */
export const LOG_START = 48;
const GROUP_SIZE = 16;
const SHORT_SIZE = 32;
const SHORT = `'<dddd'`;
const LONG = `'<dddddI4I4'`;

/**
 * Reads and writes what one key has spent. Its value is four doubles: expiry, amount, mark and end
 * of block. A sliding log follows them with its total, its range, and two doubles for each group:
 * when it comes back, and its count.
 */
export const USAGE_LUA = `
local pack, unpackBytes = struct.pack, struct.unpack

-- Redis would write a large number with an exponent.
local function whole(number)
  return string.format('%d', number)
end

local function clearUsage(usage)
  usage.expiresAt, usage.amount, usage.mark, usage.logged, usage.first, usage.last = 0, 0, 0, 0, 1, 0
end

local function loadUsage(usage, key, value)
  local expiresAt, amount, mark, blockedUntil, logged, first, last = 0, 0, 0, 0, 0, 1, 0
  if #value >= ${LOG_START} then
    expiresAt, amount, mark, blockedUntil, logged, first, last = unpackBytes(${LONG}, value)
    -- A refund can leave zeros and an unused group behind a short value.
    if logged == 0 then first = 1 end
  elseif #value >= ${SHORT_SIZE} then
    expiresAt, amount, mark, blockedUntil = unpackBytes(${SHORT}, value)
  end
  usage.key, usage.value, usage.isChanged = key, value, false
  usage.expiresAt, usage.amount, usage.mark, usage.blockedUntil = expiresAt, amount, mark, blockedUntil
  usage.logged, usage.first, usage.last = logged, first, last
  usage.wasNeededUntil = max(expiresAt, blockedUntil)
  if expiresAt <= now then clearUsage(usage) end
end

local function fetchGroups(usage, from, to)
  local offset = ${LOG_START} + (from - 1) * ${GROUP_SIZE}
  return call('GETRANGE', usage.key, whole(offset), whole(${LOG_START} + to * ${GROUP_SIZE} - 1))
end

-- Gives a group's expiry and count, from the value that was loaded if that has it.
local function readGroup(usage, index)
  local offset = ${LOG_START} + (index - 1) * ${GROUP_SIZE}
  if offset < #usage.value then return unpackBytes('<dd', usage.value, offset + 1) end
  return unpackBytes('<dd', fetchGroups(usage, index, index))
end

local function writeGroups(usage, from, bytes)
  local offset = ${LOG_START} + (from - 1) * ${GROUP_SIZE}
  call('SETRANGE', usage.key, whole(offset), bytes)
  usage.value = string.sub(usage.value, 1, offset)
end

-- A key's expiry is rounded up to a slice, so that most writes can leave it alone.
local function saveUsage(usage, slice)
  local key, expiresAt, blockedUntil = usage.key, usage.expiresAt, usage.blockedUntil
  local neededUntil = max(expiresAt, blockedUntil)
  if neededUntil <= now then
    usage.value = ''
    return call('DEL', key)
  end
  local keptUntil, wasNeededUntil = ceil(neededUntil / slice) * slice, usage.wasNeededUntil
  local keepsExpiry = wasNeededUntil <= keptUntil and wasNeededUntil > keptUntil - slice
  local value = pack(${SHORT}, expiresAt, usage.amount, usage.mark, blockedUntil)
  if usage.logged == 0 then
    if keepsExpiry and #usage.value == ${SHORT_SIZE} then
      call('SETRANGE', key, '0', value)
    else
      call('PSETEX', key, whole(keptUntil - now), value)
    end
  elseif usage.first <= usage.last / 2 + 1 then
    value = value .. pack('<dI4I4', usage.logged, usage.first, usage.last)
    call('SETRANGE', key, '0', value)
    if not keepsExpiry then call('PEXPIRE', key, whole(keptUntil - now)) end
  else
    -- Half of the log has expired, so it is written anew.
    value = value .. pack('<dI4I4', usage.logged, 1, usage.last - usage.first + 1)
    call('PSETEX', key, whole(keptUntil - now), value .. fetchGroups(usage, usage.first, usage.last))
  end
  usage.value = value
end`;
