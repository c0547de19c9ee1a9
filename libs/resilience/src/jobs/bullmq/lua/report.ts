import { queueScript } from './queue-script.js';

/**
 * A worker's news: its mean run time, then triples of an event, an id and a text. The details are
 * the started jobs that their callers have already cancelled.
 */
export const REPORT = queueScript(`
local cancelled = {}
for i = 3, #ARGV, 3 do
  local event, id = ARGV[i], ARGV[i + 1]
  if event == 'started' then
    noteStart(id)
    call('HDEL', base .. id, 'answer')
    if call('HEXISTS', base .. id, 'cancelled') == 1 then table.insert(cancelled, id) end
  elseif event == 'answered' then
    if call('EXISTS', base .. id) == 1 then call('HSET', base .. id, 'answer', ARGV[i + 2]) end
    tellCaller(id)
  else
    call('ZADD', base .. event, 'XX', nextEnding(), id)
    -- A worker above its share leaves the slot to another, which must be woken.
    mayHaveWork = true
    tellCaller(id)
  end
end
if ARGV[2] ~= '0' then
  shared[2] = ARGV[2]
  call('HSET', SHARED, 'meanRunMs', ARGV[2])
end
refill()
forgetFinished()
return answer(cancelled)
`);
