import { queueScript } from './queue-script.js';

/**
 * Takes pairs of an id and a reason. Only a job that has never started can expire. A cancelled job
 * that is running is marked, and its worker is told.
 */
export const WITHDRAW = queueScript(`
for i = 2, #ARGV, 2 do
  local id, reason = ARGV[i], ARGV[i + 1]
  if reason == 'expired' then
    if neverStarted(id) then retire(id, reason) end
  elseif call('EXISTS', base .. id) == 1 and not endingOf(id) then
    if call('EXISTS', base .. id .. ':lock') == 1 or not retire(id, reason) then
      call('HSET', base .. id, 'cancelled', 1)
      call('PUBLISH', OWN .. 'cancel', id)
    end
  end
end
refill()
forgetFinished()
return answer(0)
`);
