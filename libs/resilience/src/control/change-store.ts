import type { ResilienceEvents } from '../core/events.js';
import type { RedisConnection } from '../redis/redis-connection.js';
import { RedisScript } from '../redis/redis-script.js';
import {
  decodeChange,
  encodeChange,
  encodeDraft,
  HISTORY_KEPT_MS,
  HISTORY_LENGTH,
  type Change,
  type ChangeDraft,
} from './change.js';

/** Changes in force, and those that ended one early. */
export const MOST_STORED = 25_000;
const SUBSCRIBE_WITHIN_MS = 500;
const RESTORED_AT_ONCE = 500;
/** A full list takes longer than a rate decision. */
const LEAST_TIMEOUT_MS = 2000;

const VERSION_OF = `
local function versionOf(text) return text and tonumber(string.match(text, '^%d+')) or 0 end`;

const WRITING = `${VERSION_OF}
local changes, expiries, history, channel = KEYS[1], KEYS[2], KEYS[3], ARGV[1]
local previous = redis.call('HGET', changes, '#version') or '0'
local function nextVersion(above)
  return string.format('%.0f', math.max(now * 1000, previous + 1, above + 1))
end
local function put(key, text, keepUntil)
  redis.call('HSET', changes, key, text)
  redis.call('ZADD', expiries, keepUntil, key)
end
local function finish(version, news)
  redis.call('HSET', changes, '#version', version)
  local last = redis.call('ZRANGE', expiries, -1, -1, 'WITHSCORES')[2]
  for _, key in ipairs({ changes, expiries }) do
    if last == 'inf' then redis.call('PERSIST', key)
    else redis.call('PEXPIREAT', key, string.format('%.0f', math.max(last, now + 1000))) end
  end
  local sent = redis.pcall('PUBLISH', channel, previous .. ' ' .. version .. '\\n' .. news)
  return type(sent) == 'table' and sent.err or ''
end`;

const WRITE = new RedisScript(`${WRITING}
local key, json, keepUntil, user = ARGV[2], ARGV[3], ARGV[4], ARGV[5]
for _, old in ipairs(redis.call('ZRANGEBYSCORE', expiries, '-inf', now, 'LIMIT', 0, 100)) do
  redis.call('HDEL', changes, old)
  redis.call('ZREM', expiries, old)
end
local stored = redis.call('HGET', changes, key)
if not stored and redis.call('HLEN', changes) > ${MOST_STORED} then return end
local version = nextVersion(math.max(tonumber(ARGV[6]), versionOf(stored)))
local text = version .. ' ' .. json
put(key, text, keepUntil)
redis.call('LPUSH', history, text)
redis.call('LTRIM', history, 0, ${HISTORY_LENGTH - 1})
redis.call('PEXPIRE', history, ${HISTORY_KEPT_MS})
return { version, finish(version, text .. '\\n' .. user) }`);

const RESTORE = new RedisScript(`${WRITING}
local isChanged = false
for i = 2, #ARGV, 3 do
  if versionOf(redis.call('HGET', changes, ARGV[i])) < versionOf(ARGV[i + 1]) then
    put(ARGV[i], ARGV[i + 1], ARGV[i + 2])
    isChanged = true
  end
end
if isChanged then finish(nextVersion(0), '') end`);

const READ = new RedisScript(`
local version = redis.call('HGET', KEYS[1], '#version') or '0'
if version == ARGV[1] then return end
if version ~= '0' then return { version, redis.call('HVALS', KEYS[1]) } end
-- If the data was lost, this has the instances that hold it write it back.
redis.pcall('PUBLISH', ARGV[2], '0 0')
return { version, {} }`);

const READ_HISTORY = new RedisScript(`return redis.call('LRANGE', KEYS[1], 0, -1)`);

const COUNT_HISTORY = new RedisScript(`return redis.call('LLEN', KEYS[1])`);

/** Several instances may write back the same entries at once, so it merges by version. */
const RESTORE_HISTORY = new RedisScript(`${VERSION_OF}
local history = KEYS[1]
local texts, isListed = redis.call('LRANGE', history, 0, -1), {}
for _, text in ipairs(texts) do isListed[versionOf(text)] = true end
for _, text in ipairs(ARGV) do
  if not isListed[versionOf(text)] then table.insert(texts, text) end
end
table.sort(texts, function(a, b) return versionOf(a) > versionOf(b) end)
redis.call('DEL', history)
redis.call('RPUSH', history, unpack(texts, 1, math.min(#texts, ${HISTORY_LENGTH})))
redis.call('PEXPIRE', history, ${HISTORY_KEPT_MS})`);

/** The keys share a slot. */
export function controlKey({ prefix }: RedisConnection, name: string): string {
  return `${prefix}:ctl1:{control}:${name}`;
}

export function controlChannel({ prefix, database }: RedisConnection, name: string): string {
  return `${prefix}:ctl1:${database}:${name}`;
}

/** The fleet's changes in Redis. Each write announces the version before it, so a gap shows. */
export class ChangeStore {
  private readonly keys: [changes: string, expiries: string, history: string];
  /** Every write up to this one has been seen. */
  private version = '';

  constructor(
    private readonly redis: RedisConnection,
    private readonly events: ResilienceEvents,
  ) {
    const key = (name: string): string => controlKey(redis, name);
    this.keys = [key('changes'), key('expiries'), key('history')];
  }

  /** Redis's time, which runs on while Redis is down. */
  now(): number {
    return this.redis.deadline(0, this.keys[0]);
  }

  /** Resolves once messages flow, or it is plain that they will not do so soon. */
  subscribe(onChange: (change: Change) => void, catchUp: () => Promise<void>): Promise<void> {
    const listener = (message: string): void => {
      const [versions = '', text = '', userText = ''] = message.split('\n');
      const [previous, version = ''] = versions.split(' ');
      const [change] = this.decode(text ? [text] : []);
      const user = userText ? String(JSON.parse(userText)) : undefined;
      const tell = (): void => {
        if (change) onChange({ ...change, user });
      };
      if (change && previous === this.version) this.version = version;
      // After a gap, the changes that were missed come first.
      if (version === this.version) tell();
      else void catchUp().then(tell);
    };
    return new Promise((resolve) => {
      const { available, clock } = this.redis;
      if (available) clock.setTimer(resolve, SUBSCRIBE_WITHIN_MS);
      else resolve();
      this.redis.subscribe(this.channel, listener, () => {
        resolve();
        void catchUp();
      });
    });
  }

  /** Gives the change's version, which is above `replaced`, or nothing if the store is full. */
  async write(draft: ChangeDraft, replaced: number, user?: string): Promise<number | undefined> {
    const { key, keepUntil = '+inf' } = draft;
    const userText = user === undefined ? '' : JSON.stringify(user);
    const args = [this.channel, key, encodeDraft(draft), keepUntil, userText, replaced];
    const reply = (await this.run(WRITE, this.keys, args)) as [string, string] | null;
    if (!reply) return undefined;
    const [version, refusal] = reply;
    if (refusal) this.events.failed('control', new Error(`cannot announce a change: ${refusal}`));
    return Number(version);
  }

  /** Everything that is stored, or nothing if no write was missed. */
  async readIfBehind(): Promise<Change[] | undefined> {
    const reply = await this.run(READ, [this.keys[0]], [this.version, this.channel]);
    if (!reply) return undefined;
    const [version, texts] = reply as [string, string[]];
    this.version = version;
    return this.decode(texts.filter((text) => text !== version));
  }

  /** Writes back what Redis has lost, unless it has something newer. */
  async restore(changes: readonly Change[]): Promise<void> {
    const { version } = this;
    // If this fails, the next read must show the loss again.
    if (changes.length > 0) this.version = '';
    for (let from = 0; from < changes.length; from += RESTORED_AT_ONCE) {
      const args = changes.slice(from, from + RESTORED_AT_ONCE).flatMap((change) => {
        const { key, keepUntil = '+inf' } = change;
        return [key, encodeChange(change), keepUntil];
      });
      await this.run(RESTORE, this.keys, [this.channel, ...args]);
    }
    this.version ||= version;
  }

  /** The newest first. */
  async history(): Promise<Change[]> {
    return this.decode((await this.run(READ_HISTORY, [this.keys[2]], [])) as string[]);
  }

  async historyLength(): Promise<number> {
    return (await this.run(COUNT_HISTORY, [this.keys[2]], [])) as number;
  }

  async restoreHistory(changes: readonly Change[]): Promise<void> {
    await this.run(RESTORE_HISTORY, [this.keys[2]], changes.map(encodeChange));
  }

  private get channel(): string {
    return controlChannel(this.redis, 'changes');
  }

  private run(script: RedisScript, keys: string[], args: (string | number)[]): Promise<unknown> {
    return this.redis.run(script, keys, args, Math.max(this.redis.timeoutMs, LEAST_TIMEOUT_MS));
  }

  private decode(texts: string[]): Change[] {
    const changes = texts.flatMap((text) => {
      try {
        return decodeChange(text);
      } catch {
        return [];
      }
    });
    const unread = texts.length - changes.length;
    if (unread > 0)
      this.events.failed('control', new Error(`skipped ${unread} unreadable changes`));
    return changes;
  }
}
