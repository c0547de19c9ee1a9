import { hash } from 'node:crypto';

/**
 * A Lua script that does nothing once its caller has given up on it. The body sees its own `KEYS`
 * and `ARGV`, and `now`: Redis's clock in whole milliseconds.
 */
export class RedisScript {
  readonly source: string;
  readonly sha: string;

  constructor(readonly body: string) {
    this.source = `local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
if now >= tonumber(table.remove(ARGV)) then return now end
local result = (function()
${body}
end)()
if type(result) == 'table' and result.err then return result end
return { now, result }`;
    this.sha = hash('sha1', this.source);
  }
}

/** Redis's time alone when the deadline had passed; otherwise with the body's result. */
export type ScriptReply = number | [now: number, result?: unknown];
