// Those who wait for a key, on all instances, are a sorted set beside it: the twin of
// stores/memory/lines.ts. A score is a ticket. A member is three doubles: when its lease ends, its
// cost and its ticket. A waiter asks again when its turn is due, which renews the lease.

export const LINE_SUFFIX = ':line1';

export const LONGEST_LEASE_MS = 20_000;
/** How long a dead instance's waiter can hold the line up. */
const GRACE_MS = 500;
/** The costs of more waiters than this are estimated from the first ones'. */
const SAMPLE = 8;

const READ_FRONT = `call('ZRANGE', line, '0', '${SAMPLE - 1}')`;

/** Sets `ahead`, given `line` and the step's `own` ticket or 0. */
export const FIND_AHEAD = `
  local front = ${READ_FRONT}
  while front[1] and unpackBytes('<d', front[1]) <= now do
    call('ZREM', line, table.remove(front, 1))
    if not front[1] then front = ${READ_FRONT} end
  end
  if front[1] then
    local before = call('ZCOUNT', line, '-inf', own > 0 and format('(%d', own) or '+inf')
    local sampled = min(before, #front)
    for index = 1, sampled do ahead = ahead + unpackBytes('<d', front[index], 9) end
    if sampled > 0 then ahead = ceil(ahead * before / sampled) end
  end`;

export const LEAVE_LINE = `
  if own > 0 then
    local score = format('%d', own)
    call('ZREMRANGEBYSCORE', line, score, score)
  end`;

/** Sets `own` if it is 0. A waiter whose lease has ended gets its old place back. */
export const JOIN_LINE = `
  if own == 0 then
    local back = call('ZRANGE', line, '-1', '-1')[1]
    own = max(now * 1000, back and unpackBytes('<d', back, 17) + 1 or 0)
  end
  local lease = min(wait, ${LONGEST_LEASE_MS}) + ${GRACE_MS}
  call('ZADD', line, format('%d', own), pack('<ddd', now + lease, cost, own))
  if call('PTTL', line) < lease then call('PEXPIRE', line, format('%d', lease)) end`;
