import { RedisScript } from './redis-script.js';
import type { ScriptRunner } from './script-call.js';

/** Gives the policy by which a full server evicts keys, if it does. Some servers refuse `INFO`. */
const EVICTION_POLICY = new RedisScript(`
local info = redis.pcall('INFO', 'memory')
if type(info) ~= 'string' or string.match(info, '%smaxmemory:(%d+)') == '0' then return false end
local policy = string.match(info, 'maxmemory_policy:([%w-]+)')
return policy ~= 'noeviction' and policy`);

const CHECK_EVERY_MS = 30_000;

/** Finds out whether Redis would throw away counts that must last, which nothing else would show. */
export class EvictionWatch {
  /** Set while it would. */
  warning: string | undefined;
  private isWatching = false;
  private checkAt = 0;

  constructor(
    private readonly redis: ScriptRunner,
    private readonly report: (warning: string) => void,
  ) {}

  /** Call it whenever such a count is used. Redis is asked rarely, and after each outage. */
  watch(): void {
    if (!this.isWatching) this.redis.onRecovery(() => void this.check());
    this.isWatching = true;
    if (this.redis.available && this.redis.clock.now() >= this.checkAt) void this.check();
  }

  private async check(): Promise<void> {
    const { redis } = this;
    this.checkAt = redis.clock.now() + CHECK_EVERY_MS;
    const policy = await redis
      .run(EVICTION_POLICY, [`${redis.prefix}:probe`], [])
      .catch(() => undefined);
    if (policy === undefined) return;
    const earlier = this.warning;
    this.warning =
      typeof policy === 'string'
        ? `quotas can be evicted when Redis is full, and would start again at 0: its maxmemory-policy is ${policy}, and should be noeviction`
        : undefined;
    if (this.warning && this.warning !== earlier) this.report(this.warning);
  }
}
