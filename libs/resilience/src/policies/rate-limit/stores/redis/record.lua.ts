import { CLEAR_USAGE } from '../../algorithms/algorithm.js';
import { LOG_START, readGroups } from '../../algorithms/sliding-log.lua.js';

// A key's value is four doubles: expiry, amount, mark and end of block. A sliding log follows them
// with its total, its range and its groups.
const SHORT = `'<dddd'`;
const SHORT_SIZE = 32;
const LONG = `'<dddddI4I4'`;

/**
 * A key's expiry is rounded up to a slice, so that most writes can leave it alone. A stored key
 * has that expiry even once its permits are back, so only a write compares with `now`.
 */
const findKeptUntil = (variable: string, after: string): string => `
  local ${variable} = expiresAt > blockedUntil and expiresAt or blockedUntil
  ${variable} = ${variable} > ${after} and ${variable} + -${variable} % slice or 0`;

/** Declares the variables of `key`, from its `value`. */
export const LOAD_RECORD = `
  local expiresAt, amount, mark, blockedUntil, logged, first, last = 0, 0, 0, 0, 0, 1, 0
  local size, changed = value and #value or 0, false
  if size == ${SHORT_SIZE} then
    expiresAt, amount, mark, blockedUntil = unpackBytes(${SHORT}, value)
  elseif size >= ${LOG_START} then
    expiresAt, amount, mark, blockedUntil, logged, first, last = unpackBytes(${LONG}, value)
    -- A refund can leave zeros and an unused group behind a short value.
    if logged == 0 then first = 1 end
  end
  ${findKeptUntil('wasKeptUntil', '0')}
  if expiresAt <= now then ${CLEAR_USAGE} end`;

/** Writes the variables to `key`, and leaves in `value` what a later step should load. */
export const SAVE_RECORD = `
  ${findKeptUntil('keptUntil', 'now')}
  local inPlace, groups = size == ${SHORT_SIZE} and keptUntil == wasKeptUntil, nil
  if logged > 0 then
    inPlace = first <= last / 2 + 1
    if not inPlace then groups, first, last = ${readGroups('first', 'last')}, 1, last - first + 1 end
    value = pack(${LONG}, expiresAt, amount, mark, blockedUntil, logged, first, last)
  else
    value = keptUntil > 0 and pack(${SHORT}, expiresAt, amount, mark, blockedUntil) or ''
  end
  if keptUntil == 0 then
    call('DEL', key)
  elseif inPlace and keptUntil == wasKeptUntil then
    call('SETRANGE', key, '0', value)
  else
    if keptUntil ~= ttlEnd then ttlEnd, ttl = keptUntil, format('%d', keptUntil - now) end
    if inPlace then
      call('SETRANGE', key, '0', value)
      call('PEXPIRE', key, ttl)
    else
      call('PSETEX', key, ttl, groups and value .. groups or value)
    end
  end`;
