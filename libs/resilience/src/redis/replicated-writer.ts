import type { Redis } from 'ioredis';
import type { Clock, Timer } from '../core/clock.js';
import { connectionTo, serverOf, type RedisClient } from './redis-clients.js';
import type { RedisLink } from './redis-link.js';
import type { RedisRefusals } from './redis-refusals.js';
import { RedisScript } from './redis-script.js';
import { explainFailure, isReplyError, RedisUnavailableError } from './redis-unavailable.error.js';
import type { ScriptRequest } from './script-call.js';

const WAIT_MS = 1000;
const COUNT_HOLDS_MS = 1000;
/** How long a replica that lags is not waited for. */
const EXCUSED_MS = 5000;
const CLOSE_IDLE_AFTER_MS = 10_000;

const COUNT_REPLICAS = new RedisScript(`
local _, online = string.gsub(redis.call('INFO', 'replication'), 'state=online', '')
return online`);

/** Writes that wait for the replicas. `WAIT` blocks its connection, so they have their own. */
export class ReplicatedWriter {
  private readonly replicas = new Map<string, { count: Promise<number>; until: number }>();
  private readonly waits = new Map<Redis, Promise<void>>();
  private client: RedisClient | undefined;
  private idle: Timer | undefined;

  constructor(
    private readonly link: RedisLink,
    private readonly clock: Clock,
    private readonly refusals: RedisRefusals,
    private readonly openClient: () => RedisClient,
  ) {}

  async run(request: ScriptRequest): Promise<unknown> {
    const [key = ''] = request.keys;
    const replicas = await this.replicasOf(key, request.timeoutMs);
    if (replicas === 0 || this.link.outageAt(key)) return this.link.run(request);
    const client = (this.client ??= this.openClient());
    // It may stand behind the wait of an earlier write.
    const timeoutMs = request.timeoutMs + WAIT_MS;
    this.idle?.cancel();
    this.idle = this.clock.setTimer(this.disconnect, 2 * timeoutMs + CLOSE_IDLE_AFTER_MS);
    try {
      const result = await this.link.run({ ...request, timeoutMs }, client);
      await this.confirm(client, key, replicas, timeoutMs);
      return result;
    } catch (error) {
      if (error instanceof RedisUnavailableError && client === this.client) this.disconnect();
      throw error;
    }
  }

  /** The next write opens a new connection, to whichever server is the master by then. */
  readonly disconnect = (): void => {
    this.idle?.cancel();
    this.client?.disconnect();
    this.client = undefined;
    this.replicas.clear();
  };

  private replicasOf(key: string, timeoutMs: number): Promise<number> {
    const server = serverOf(this.link.client, key);
    const known = this.replicas.get(server);
    if (known && known.until > this.clock.now()) return known.count;
    const request = { script: COUNT_REPLICAS, keys: [key], args: [], timeoutMs };
    const count = this.link.run(request).then(Number, (error: unknown) => {
      const { message } = error as Error;
      if (error instanceof RedisUnavailableError) {
        this.replicas.delete(server);
        throw new RedisUnavailableError(message);
      }
      this.refusals.add(this, `cannot count the replicas: ${message}`);
      return 0;
    });
    this.replicas.set(server, { count, until: this.clock.now() + COUNT_HOLDS_MS });
    return count;
  }

  /** Replies come in order, so a wait that is still unanswered was sent after this write. */
  private confirm(client: RedisClient, key: string, wanted: number, ms: number): Promise<void> {
    const server = serverOf(client, key);
    const connection = connectionTo(client, server);
    if (connection?.status !== 'ready') {
      throw new RedisUnavailableError('the connection was lost before a replica confirmed', true);
    }
    const wait = this.waits.get(connection) ?? this.wait(connection, server, wanted, ms);
    this.waits.set(connection, wait);
    return wait;
  }

  private async wait(connection: Redis, server: string, wanted: number, ms: number): Promise<void> {
    // Closing the connection rejects the wait.
    const silence = this.clock.setTimer(this.disconnect, ms);
    try {
      const confirmed = await connection.wait(wanted, WAIT_MS);
      if (confirmed >= wanted) this.refusals.end(this);
      else this.excuse(server, confirmed, `only ${confirmed} of ${wanted} did in ${WAIT_MS}ms`);
    } catch (error) {
      const failure = explainFailure(error as Error);
      // Redis ends a wait this way when it stops being the master.
      if (!isReplyError(error) || /UNBLOCKED|replica instances/.test(failure.message)) {
        throw new RedisUnavailableError(failure.message, true);
      }
      this.excuse(server, 0, failure.message);
    } finally {
      silence.cancel();
      this.waits.delete(connection);
    }
  }

  private excuse(server: string, confirmed: number, cause: string): void {
    const until = this.clock.now() + EXCUSED_MS;
    this.replicas.set(server, { count: Promise.resolve(confirmed), until });
    this.refusals.add(this, `the replicas did not confirm a write (WAIT): ${cause}`);
  }
}
