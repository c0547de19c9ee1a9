import { queueScript } from './queue-script.js';

/**
 * Gives a state and a text for each id. A job without an answer is `running`, `waiting`, or
 * `stranded` when no worker could take it; its text is then non-empty if it has ever started.
 */
export const LOOK_UP = queueScript(`
expireOverdue()
refill()
forgetFinished()
local idle = attended() and 'waiting' or 'stranded'
local found = {}
for i = 2, #ARGV do
  local id = ARGV[i]
  local state, text = endingOf(id)
  if not state then
    local job = call('HMGET', base .. id, 'timestamp', 'ats')
    text = job[2] or ''
    if not job[1] then state = 'missing'
    elseif call('EXISTS', base .. id .. ':lock') == 1 then state = 'running'
    else state = idle end
  end
  found[i - 1] = { state, text }
end
return answer(found)
`);
