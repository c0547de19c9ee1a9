import type { Timer } from '../../../../core/clock.js';
import type { ResilienceEvents } from '../../../../core/events.js';
import { IdleWaiters } from '../../../../core/idle-waiters.js';
import type { RedisConnection } from '../../../../redis/redis-connection.js';
import { RedisScript } from '../../../../redis/redis-script.js';
import { LATEST } from '../../algorithms/algorithm.js';
import { sliceOf } from '../../algorithms/sliding-log.js';
import type { Charge } from '../../charge.js';
import { shownKeyOf } from '../../keys/client-key.js';
import type { RateLimitDecision } from '../../rate-limit.options.js';
import { RECEIPT_KEPT_MS } from './quotas.lua.js';
import type { Order } from './steps.js';

const RETRY_EVERY_MS = 1000;
const LONGEST_CLOSE_MS = 5000;
const MOST_ENTRIES = 100_000;
/** Node prints no more of an array than this. */
const CLIENTS_IN_AN_EVENT = 100;
const RECEIPTS_PER_CALL = 500;

const DISCARD = new RedisScript(`return redis.call('DEL', unpack(KEYS))`);

/** Gets nothing if Redis failed. */
type OnAnswer = (decision: RateLimitDecision | undefined) => void;

/** One policy's quotas, as the journal needs them. */
export interface Account {
  /** Whether its usage matters after the moment, so that a loss must be logged. */
  readonly isLedger: boolean;
  redisKeyOf(key: string): string;
  send(charge: Charge, order: Order, receipt: string, onAnswer: OnAnswer): void;
}

export interface Change {
  /** Negative for a refund. */
  permits: number;
  /** When the permits count from, by Redis's clock. Default: now. */
  readonly at?: number | undefined;
  /** Whether Redis has them under that very time, and not among those that it got last. */
  readonly isExact?: boolean;
  /** The receipt of a `take` whose reply was lost. It is refunded only if it was made. */
  readonly undoes?: string;
  /** Hears how the first try ended, or that none could be made. */
  onFirstTry?: OnAnswer | undefined;
}

interface Entry extends Change {
  readonly account: Account;
  readonly charge: Charge;
  readonly redisKey: string;
  readonly chargedAt: number;
  /** When its permits would have come back anyway. */
  readonly lapsesAt: number;
  /** Set once it has been sent. From then on it may have been made, so its amount is fixed. */
  sent?: { readonly receipt: string; readonly at: number };
}

/**
 * Gets each change of usage to Redis exactly once. The script writes a receipt along with a change,
 * so one whose reply was lost can be sent again. What cannot be sent waits here, summed by key.
 */
export class Journal {
  private readonly waiting = new Map<string, Entry[]>();
  private entries = 0;
  /** Entries of ledgers that Redis has not confirmed, whether they wait or are in flight. */
  private unconfirmed = 0;
  private usedReceipts: string[] = [];
  private lastReceipt = 0;
  private timer: Timer | undefined;
  private isClosed = false;
  private readonly idle = new IdleWaiters(this);

  constructor(
    private readonly redis: RedisConnection,
    private readonly events: ResilienceEvents,
  ) {
    redis.onRecovery(() => {
      this.sendWaiting();
    });
  }

  get busy(): boolean {
    return this.unconfirmed > 0;
  }

  /** A key for one change of this quota. Pass it to `discard` once Redis has answered. */
  newReceipt(redisKey: string): string {
    return `${redisKey}:receipt1:${this.redis.presence.id}${(++this.lastReceipt).toString(36)}`;
  }

  discard(receipt: string): void {
    this.usedReceipts.push(receipt);
    this.keepTicking();
  }

  post(account: Account, charge: Charge, change: Change): void {
    const redisKey = account.redisKeyOf(charge.key);
    const { at = this.redis.deadline(0, redisKey), isExact } = change;
    const chargedAt = isExact ? at : LATEST;
    const entry = {
      ...change,
      account,
      charge,
      redisKey,
      chargedAt,
      lapsesAt: lapseOf(charge, at),
    };
    if (account.isLedger) this.unconfirmed++;
    if (this.waiting.has(redisKey) || this.redis.isDownAt(redisKey)) this.keep(entry);
    else this.send(entry);
  }

  /** Waits a little for a Redis that is away, and logs what it then still owes. */
  async close(): Promise<void> {
    if (this.isClosed) return;
    this.sendWaiting();
    await new Promise<void>((resolve) => {
      const patience = this.redis.clock.setTimer(resolve, LONGEST_CLOSE_MS, true);
      void this.idle.wait().then(() => {
        patience.cancel();
        resolve();
      });
    });
    this.isClosed = true;
    this.timer?.cancel();
    this.giveUp(this.takeOut([...this.waiting.keys()]), 'the app closed while Redis was away');
    await this.deleteReceipts();
  }

  private send(entry: Entry): void {
    const { account, charge, permits, chargedAt, undoes } = entry;
    const { receipt } = (entry.sent ??= {
      receipt: undoes ?? this.newReceipt(entry.redisKey),
      at: this.redis.clock.now(),
    });
    const action = undoes ? 'undo' : permits > 0 ? 'record' : 'refund';
    const order = {
      action,
      amount: Math.abs(permits),
      chargedAt,
      lagMs: charge.turn?.lagMs,
    } as const;
    account.send(charge, order, receipt, (decision) => {
      if (!decision) {
        this.keep(entry);
        return;
      }
      if (!undoes) this.discard(receipt);
      this.tried(entry, decision);
      this.end(entry);
    });
  }

  private keep(entry: Entry): void {
    this.tried(entry);
    if (this.isClosed) {
      this.giveUp([entry], 'the app closed while Redis was away');
      return;
    }
    const entries = this.waiting.get(entry.redisKey) ?? [];
    this.dropLapsed(entries);
    const twin = entries.find((other) => canSum(entry, other));
    if (twin) {
      twin.permits += entry.permits;
      this.end(entry);
      return;
    }
    entries.push(entry);
    this.waiting.set(entry.redisKey, entries);
    if (++this.entries > MOST_ENTRIES) this.makeRoom();
    this.keepTicking();
  }

  /** Under a short window, a long outage would otherwise leave an entry for every moment of it. */
  private dropLapsed(entries: Entry[]): void {
    const now = this.redis.deadline(0);
    while (entries[0] && entries[0].lapsesAt <= now && !entries[0].charge.calendar) {
      this.end(entries[0]);
      entries.shift();
      this.entries--;
    }
  }

  private tried(entry: Entry, decision?: RateLimitDecision): void {
    entry.onFirstTry?.(decision);
    entry.onFirstTry = undefined;
  }

  private end({ account }: Entry): void {
    if (account.isLedger) this.unconfirmed = Math.max(0, this.unconfirmed - 1);
    this.idle.check();
  }

  private sendWaiting(): void {
    const now = this.redis.deadline(0);
    const oldestReceipt = this.redis.clock.now() - RECEIPT_KEPT_MS;
    const reachable = [...this.waiting.keys()].filter((key) => !this.redis.isDownAt(key));
    const [ended, unsure]: [Entry[], Entry[]] = [[], []];
    // A count stops at zero, so the charges go before their refunds.
    for (const entry of this.takeOut(reachable).sort((a, b) => b.permits - a.permits)) {
      if (entry.lapsesAt <= now && entry.charge.calendar) ended.push(entry);
      else if (entry.lapsesAt <= now || entry.permits === 0) this.end(entry);
      else if (entry.sent && entry.sent.at < oldestReceipt) unsure.push(entry);
      else this.send(entry);
    }
    this.giveUp(ended, 'its period ended while Redis was away');
    this.giveUp(unsure, 'Redis was away for more than a day');
  }

  private takeOut(redisKeys: string[]): Entry[] {
    const entries = redisKeys.flatMap((key) => this.waiting.get(key) ?? []);
    for (const key of redisKeys) this.waiting.delete(key);
    this.entries -= entries.length;
    return entries;
  }

  /** The keys that have waited longest go. */
  private makeRoom(): void {
    const oldest = [...this.waiting.keys()].slice(0, MOST_ENTRIES / 10);
    this.giveUp(this.takeOut(oldest), `more than ${MOST_ENTRIES} changes waited for Redis`);
  }

  private giveUp(entries: Entry[], reason: string): void {
    for (const entry of entries) this.end(entry);
    const owed = entries.filter(({ account, permits }) => account.isLedger && permits !== 0);
    const byPolicy = groupBy(owed, ({ charge }) => charge.policy.identity.name);
    for (const [policy, lost] of byPolicy) {
      while (lost.length > 0) {
        const usage = lost
          .splice(0, CLIENTS_IN_AN_EVENT)
          .map(({ charge, permits, sent, undoes }) => ({
            client: shownKeyOf(charge.key, charge.settings.key === 'user'),
            permits,
            isCertain: !sent && !undoes,
          }));
        this.events.emit({ type: 'unrecorded', policy, reason, usage });
      }
    }
  }

  private keepTicking(): void {
    if (this.isClosed) return;
    this.timer ??= this.redis.clock.setTimer(() => {
      this.timer = undefined;
      this.sendWaiting();
      void this.deleteReceipts();
      if (this.entries > 0) this.keepTicking();
    }, RETRY_EVERY_MS);
  }

  /** One that cannot be deleted expires. */
  private async deleteReceipts(): Promise<void> {
    const bySlot = groupBy(this.usedReceipts, (receipt) => this.redis.slotOf(receipt));
    this.usedReceipts = [];
    for (const receipts of bySlot.values()) {
      while (receipts[0] !== undefined && !this.redis.isDownAt(receipts[0])) {
        const keys = receipts.splice(0, RECEIPTS_PER_CALL);
        await this.redis.run(DISCARD, keys, []).catch(() => undefined);
      }
    }
  }
}

/** Node 20 has no `Map.groupBy`. */
function groupBy<Key, Item>(items: Item[], keyOf: (item: Item) => Key): Map<Key, Item[]> {
  const groups = new Map<Key, Item[]>();
  for (const item of items) {
    const key = keyOf(item);
    const group = groups.get(key) ?? [];
    group.push(item);
    groups.set(key, group);
  }
  return groups;
}

function lapseOf({ calendar, refillMs }: Charge, at: number): number {
  if (calendar) return calendar.periodAt(at).end;
  const sliceMs = sliceOf(refillMs);
  return Math.ceil((at + refillMs) / sliceMs) * sliceMs;
}

function canSum(a: Entry, b: Entry): boolean {
  const isOpen = !a.sent && !b.sent && !a.undoes && !b.undoes;
  return isOpen && a.chargedAt === b.chargedAt && a.lapsesAt === b.lapsesAt;
}
