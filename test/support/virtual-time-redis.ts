import type { Clock } from '../../libs/resilience/src/core/clock.js';
import { Presence } from '../../libs/resilience/src/redis/presence.js';
import type { RedisConnection } from '../../libs/resilience/src/redis/redis-connection.js';
import { RedisScript } from '../../libs/resilience/src/redis/redis-script.js';

const inVirtualTime = (body: string) => `
local now, real = tonumber(table.remove(ARGV)), redis.call
for _, key in ipairs(KEYS) do
  local expiry = real('HGET', 'expiries', key)
  if expiry and tonumber(expiry) <= now then real('DEL', key) real('HDEL', 'expiries', key) end
end
local redis = { pcall = redis.pcall, call = function(command, ...)
  local key, ttl, value = ...
  if command == 'DEL' then real('HDEL', 'expiries', key) end
  if command == 'PTTL' then return (real('HGET', 'expiries', key) or now) - now end
  if command ~= 'PSETEX' and command ~= 'PEXPIRE' then return real(command, ...) end
  assert(tonumber(ttl) > 0)
  real('HSET', 'expiries', key, now + ttl)
  if value then real('SET', key, value) end
end }
local result = (function() ${body} end)()
for _, key in ipairs(KEYS) do
  if real('EXISTS', key) == 0 then real('HDEL', 'expiries', key) end
  assert(real('EXISTS', key) == real('HEXISTS', 'expiries', key), 'a key has no expiry')
end
return result`;

/** A clock that leaps at each reading, so that no refusal is repeated from memory. */
export function leapingClock() {
  let leaps = 0;
  return { now: () => 1000 * leaps++, date: () => 0, setTimer: () => ({ cancel() {} }) };
}

/** Runs scripts in a real Redis, but with their time and their keys' expiry taken from `clock`. */
export function withVirtualTime(redis: RedisConnection, prefix: string, clock: Clock, own = clock) {
  const wrapped = new Map<RedisScript, RedisScript>();
  const virtual = Object.assign(Object.create(redis), {
    prefix,
    /** The scripts in flight. */
    running: 0,
    clock: own,
    deadline: (ms: number) => clock.date() + ms,
    run(script: RedisScript, keys: string[], args: string[]) {
      if (!wrapped.has(script)) wrapped.set(script, new RedisScript(inVirtualTime(script.body)));
      virtual.running++;
      return redis
        .run(wrapped.get(script), keys, [...args, clock.date()])
        .catch((error) => {
          console.error(error);
          throw error;
        })
        .finally(() => virtual.running--);
    },
  });
  virtual.presence = new Presence(virtual);
  return virtual as RedisConnection & { running: number };
}
