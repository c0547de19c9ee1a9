import { performance } from 'node:perf_hooks';
import { SystemClock, type Timer } from '../core/clock.js';
import {
  connectionTo,
  hidePassword,
  isCluster,
  reconnect,
  serverOf,
  type RedisClient,
} from './redis-clients.js';
import { RedisScript } from './redis-script.js';
import { RedisUnavailableError } from './redis-unavailable.error.js';
import { callScript, ServerClock, type ScriptRequest } from './script-call.js';

const CHECK_EVERY_MS = 200;
const IDLE_CHECK_AFTER_MS = 6000;
const VERIFY_EVERY_MS = 1000;
const RECONNECT_EVERY_MS = 2000;

/** A write that changes nothing, so a full or read-only server fails it. */
const PROBE = new RedisScript(`
local reply = redis.pcall('SETRANGE', KEYS[1], 0, '')
if type(reply) == 'table' and not string.find(reply.err, 'WRONGTYPE') then return reply end`);

interface Outage {
  error: RedisUnavailableError;
  /** A key that leads to the failed server, or to the one that takes its place. */
  readonly key: string;
  reconnectAt: number;
  probing: boolean;
}

export interface LinkListener {
  down(reason: string): void;
  up(): void;
}

/** One client and the state of each server behind it: calls fail fast until a probe passes. */
export class RedisLink {
  private readonly clocks = new Map<string, ServerClock>();
  private readonly outages = new Map<string, Outage>();
  private readonly timers = new SystemClock();
  private timer: Timer | undefined;
  private readonly probeKey: string;
  private lastReplyAt = 0;
  private verifiedAt = -Infinity;
  private lastClientError: string | undefined;

  /** Each probe names all of `probeKeys`, so with two of them a Cluster gives itself away. */
  constructor(
    readonly client: RedisClient,
    private readonly probeKeys: readonly [string, ...string[]],
    private readonly timeoutMs: number,
    private readonly listener: LinkListener,
  ) {
    [this.probeKey] = probeKeys;
    this.addOutage('', this.probeKey, new RedisUnavailableError('not connected yet'));
    client.on('error', (error: NodeJS.ErrnoException & { lastNodeError?: Error }) => {
      this.lastClientError = error.lastNodeError?.message ?? (error.message || error.code);
      if (client.status !== 'ready') this.connectionLost();
    });
    client.on('close', this.connectionLost);
    client.on('ready', () => {
      this.lastClientError = undefined;
      this.probeOutages();
    });
    this.timer = this.timers.setTimer(this.check, CHECK_EVERY_MS);
  }

  get healthy(): boolean {
    return this.outages.size === 0;
  }

  outageAt(key: string): RedisUnavailableError | undefined {
    if (this.healthy) return undefined;
    return (this.outages.get('') ?? this.outages.get(serverOf(this.client, key)))?.error;
  }

  clockAt(key = this.probeKey): ServerClock {
    const server = serverOf(this.client, key);
    let clock = this.clocks.get(server);
    if (!clock) {
      const [sibling] = this.clocks.values();
      clock = new ServerClock(sibling?.offsetMs);
      this.clocks.set(server, clock);
    }
    return clock;
  }

  async run(request: ScriptRequest, client = this.client): Promise<unknown> {
    const key = request.keys[0] ?? this.probeKey;
    const outage = this.outageAt(key);
    if (outage) throw outage;
    try {
      const result = await callScript(client, this.clockAt(key), request);
      this.lastReplyAt = performance.now();
      return result;
    } catch (error) {
      if (error instanceof RedisUnavailableError) {
        this.fail(serverOf(this.client, key), key, error);
        // One slow reply should not cost a whole round of checks.
        if (error.mayHaveRun) this.probeOutages();
      } else {
        this.verify(key);
      }
      throw error;
    }
  }

  close(): void {
    this.timer?.cancel();
    this.timer = undefined;
    this.addOutage('', this.probeKey, new RedisUnavailableError('the connection is closed'));
    this.client.disconnect();
  }

  /** Whatever its words, an error is an outage if the probe fails too. */
  private verify(key: string): void {
    const now = performance.now();
    if (now - this.verifiedAt < VERIFY_EVERY_MS) return;
    this.verifiedAt = now;
    callScript(this.client, this.clockAt(key), this.probeOf(key)).catch((error: unknown) => {
      this.fail(serverOf(this.client, key), key, error as RedisUnavailableError);
    });
  }

  /** The probe's write with no script around it: one command on a metered plan, and not three. */
  private checkIdle(): void {
    const verify = (): void => {
      this.verify(this.probeKey);
    };
    const silence = this.timers.setTimer(verify, Math.min(this.timeoutMs, VERIFY_EVERY_MS));
    void this.client
      .setrange(this.probeKey, 0, '')
      .catch(verify)
      .finally(() => {
        silence.cancel();
      });
  }

  private readonly connectionLost = (): void => {
    const reason = this.lastClientError ?? 'the connection was lost';
    this.fail('', this.probeKey, new RedisUnavailableError(reason));
  };

  private fail(server: string, key: string, { message, mayHaveRun }: RedisUnavailableError): void {
    if (!this.timer) return;
    const error = new RedisUnavailableError(hidePassword(message, this.client));
    const outage = this.outages.get(server) ?? this.addOutage(server, key, error);
    outage.error = error;
    // A server that answers needs no new connection, unless it is no longer the master.
    if (!mayHaveRun && this.client.status === 'ready' && !message.includes('READONLY')) {
      outage.reconnectAt = performance.now() + RECONNECT_EVERY_MS;
    }
    this.listener.down(error.message);
  }

  private addOutage(server: string, key: string, error: RedisUnavailableError): Outage {
    const reconnectAt = performance.now() + RECONNECT_EVERY_MS;
    const outage = { error, key, reconnectAt, probing: false };
    this.outages.set(server, outage);
    return outage;
  }

  private readonly check = (): void => {
    this.timer = this.timers.setTimer(this.check, CHECK_EVERY_MS);
    const now = performance.now();
    if (this.healthy) {
      if (now - this.lastReplyAt < IDLE_CHECK_AFTER_MS) return;
      this.lastReplyAt = now;
      this.checkIdle();
      return;
    }
    for (const [server, outage] of this.outages) {
      if (now < outage.reconnectAt) continue;
      outage.reconnectAt = now + RECONNECT_EVERY_MS + this.timeoutMs;
      this.replaceConnection(server);
    }
    if (isCluster(this.client) && this.client.status === 'ready') this.client.refreshSlotsCache();
    this.probeOutages();
  };

  private replaceConnection(server: string): void {
    if (server === '') reconnect(this.client);
    else connectionTo(this.client, server)?.disconnect();
  }

  private probeOf(key: string): ScriptRequest {
    const keys = key === this.probeKey ? this.probeKeys : [key];
    return { script: PROBE, keys, args: [], timeoutMs: this.timeoutMs };
  }

  private probeOutages(): void {
    if (this.client.status !== 'ready') return;
    for (const [server, outage] of this.outages) {
      if (!outage.probing) void this.probe(server, outage);
    }
  }

  private async probe(server: string, outage: Outage): Promise<void> {
    outage.probing = true;
    try {
      await callScript(this.client, this.clockAt(outage.key), this.probeOf(outage.key));
    } catch (error) {
      this.fail(server, outage.key, error as RedisUnavailableError);
      return;
    } finally {
      outage.probing = false;
    }
    if (!this.timer) return;
    this.lastReplyAt = performance.now();
    this.outages.delete(server);
    if (this.healthy) this.listener.up();
  }
}
