import { randomBytes } from 'node:crypto';
import type { Timer } from '../core/clock.js';
import { RedisScript } from './redis-script.js';
import type { ScriptRunner } from './script-call.js';

/** An instance that has waiters or slots is heard from this often, and any other rarely. */
const BUSY_BEAT_MS = 250;
const IDLE_BEAT_MS = 10_000;
const BUSY_FOR_MS = 1500;
/** After this silence, an instance's waiters lose their places. */
const LAPSE_MS = 900;
/** After this one, it no longer counts as part of the fleet. */
const FORGET_MS = 30_000;
/** How long after an outage the others may take to find Redis again. */
const REGROUP_MS = 5000;

/**
 * Notes that an instance is alive, or with no term that it leaves, and lists the fleet. The others
 * are told of one that comes or goes, so they need not ask often.
 */
const BEAT = new RedisScript(`
local key, me, term, channel = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local fleet, earlierTerm = {}, nil
local fields = redis.call('HGETALL', key)
for index = 1, #fields, 2 do
  local instance = fields[index]
  local heardAt, itsTerm = string.match(fields[index + 1], '^(%d+) (%d+)')
  if instance == me then
    earlierTerm = itsTerm
  elseif now - heardAt > ${FORGET_MS} then
    redis.call('HDEL', key, instance)
  else
    fleet[#fleet + 1] = { instance, now - heardAt, tonumber(itsTerm) }
  end
end
if term == '' then
  redis.call('HDEL', key, me)
else
  redis.call('HSET', key, me, string.format('%d %s', now, term))
  redis.call('PEXPIRE', key, ${FORGET_MS})
end
if term ~= earlierTerm then redis.pcall('PUBLISH', channel, me) end
return fleet`);

type Row = [instance: string, silentMs: number, term: number];

/** The instances that knew each other when Redis was lost. */
interface Regrouping {
  readonly size: number;
  readonly missing: Set<string>;
  readonly until: number;
}

/** The fleet's record of when each instance was last heard from, and this instance's view of it. */
export class Presence {
  readonly id = randomBytes(9).toString('base64url');
  /** Places in lines are taken for a term. A new one disowns all that Redis may have kept. */
  private term = 0;
  /** The other instances. Unset until Redis has answered. */
  private others: Map<string, { silentMs: number; term: number }> | undefined;
  private regrouping: Regrouping | undefined;
  private lostAt: number | undefined;
  private readonly key: string;
  private readonly listeners = new Set<(someoneLapsed: boolean) => void>();
  private lastBeat = Promise.resolve(false);
  private nextBeat: Promise<boolean> | undefined;
  private timer: Timer | undefined;
  private busyUntil = -Infinity;
  private isNeeded = false;
  private state: 'new' | 'started' | 'closed' = 'new';

  constructor(private readonly redis: ScriptRunner) {
    this.key = `${redis.prefix}:fleet1`;
    redis.onRecovery(this.noteRecovery);
  }

  /** Names this instance's places in lines. */
  get owner(): string {
    return `${this.id} ${this.term}`;
  }

  /** The instances that it last saw, itself included. Unset if it has never reached Redis. */
  get fleetSize(): number | undefined {
    return this.others && Math.max(this.others.size + 1, this.stillRegrouping?.size ?? 0);
  }

  /** The part of the fleet that is back on Redis. The rest may still be taking their shares alone. */
  get portionBack(): number {
    const regrouping = this.stillRegrouping;
    return regrouping ? 1 - regrouping.missing.size / regrouping.size : 1;
  }

  /** The instances that had gone silent by the last beat. Idle ones are among them. */
  get silent(): string[] {
    const silent = [...(this.others ?? [])].filter(([, { silentMs }]) => silentMs > LAPSE_MS);
    return silent.map(([instance]) => instance);
  }

  /** Counts this instance as one of the fleet. An app with nothing to share never does. */
  join(): void {
    if (this.isNeeded) return;
    this.isNeeded = true;
    const beat = (): void => {
      if (this.isMember) void this.beat();
    };
    this.redis.subscribe(this.key, beat, beat);
    beat();
  }

  /** It does not fail when Redis is down. */
  async start(): Promise<void> {
    if (this.state === 'new') this.state = 'started';
    if (this.isMember) await this.beat();
  }

  /** Tells the others that they need no longer count on this instance. */
  async leave(): Promise<void> {
    this.close();
    if (this.others) await this.send('');
  }

  close(): void {
    this.state = 'closed';
    this.timer?.cancel();
  }

  /** Calls back after each beat that Redis has answered. */
  onBeat(listener: (someoneLapsed: boolean) => void): void {
    this.listeners.add(listener);
  }

  /** Keeps it beating quickly for a moment. Call it at least once a second while anyone waits. */
  stayBusy(): void {
    const now = this.redis.clock.now();
    const wasIdle = now >= this.busyUntil;
    this.busyUntil = now + BUSY_FOR_MS;
    if (wasIdle) void this.beat();
  }

  /** For when Redis may hold a place that this instance could not take out. */
  disownPlaces(): void {
    this.term++;
  }

  /** Whether nobody stands behind an `owner`'s places any more. A doubt is checked with Redis. */
  async hasLapsed(owner: string): Promise<boolean> {
    return this.seemsLapsed(owner) && (await this.beat()) && this.seemsLapsed(owner);
  }

  private get isMember(): boolean {
    return this.isNeeded && this.state === 'started';
  }

  private get stillRegrouping(): Regrouping | undefined {
    const { regrouping } = this;
    return regrouping && this.redis.clock.now() < regrouping.until ? regrouping : undefined;
  }

  private seemsLapsed(owner: string): boolean {
    const [instance = '', term] = owner.split(' ');
    if (instance === this.id) return Number(term) < this.term;
    const heard = this.others?.get(instance);
    return !heard || heard.silentMs > LAPSE_MS || Number(term) < heard.term;
  }

  private readonly noteRecovery = (): void => {
    const { lostAt, clock } = this.redis;
    if (lostAt !== this.lostAt) {
      const missing = new Set(this.others?.keys());
      this.lostAt = lostAt;
      this.regrouping = { size: missing.size + 1, missing, until: clock.now() + REGROUP_MS };
      this.disownPlaces();
    }
    if (this.isMember) void this.beat();
  };

  /** Resolves with whether Redis answered a beat that was sent after this call. */
  private beat(): Promise<boolean> {
    return (this.nextBeat ??= this.lastBeat.then(() => {
      this.nextBeat = undefined;
      return (this.lastBeat = this.exchange());
    }));
  }

  private async exchange(): Promise<boolean> {
    if (this.state === 'closed') return false;
    const { clock } = this.redis;
    const isBusy = clock.now() < this.busyUntil;
    this.timer?.cancel();
    if (isBusy || this.isMember) {
      this.timer = clock.setTimer(() => void this.beat(), isBusy ? BUSY_BEAT_MS : IDLE_BEAT_MS);
    }
    const rows = await this.send(String(this.term));
    if (rows) this.hear(rows);
    return rows !== undefined;
  }

  private async send(term: string): Promise<Row[] | undefined> {
    const { redis, key } = this;
    if (redis.isDownAt(key)) return undefined;
    try {
      return (await redis.run(BEAT, [key], [this.id, term, key])) as Row[];
    } catch {
      // The connection has reported it.
      return undefined;
    }
  }

  private hear(rows: Row[]): void {
    const wereSilent = new Set(this.silent);
    const sinceLossMs = this.redis.clock.now() - (this.lostAt ?? 0);
    this.others = new Map(rows.map(([instance, silentMs, term]) => [instance, { silentMs, term }]));
    for (const [instance, silentMs] of rows) {
      if (silentMs < sinceLossMs) this.regrouping?.missing.delete(instance);
    }
    const someoneLapsed = this.silent.some((instance) => !wereSilent.has(instance));
    for (const listener of this.listeners) listener(someoneLapsed);
  }
}

/** A part of a limit, in whole permits and at least one. */
export function portionOf(limit: number, portion: number): number {
  // The addend keeps a third of 6 from being rounded down to 1.
  return Math.min(limit, Math.max(1, Math.floor(limit * portion + 1e-9)));
}
