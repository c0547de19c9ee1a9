import type { Linked } from '../../../core/linked-list.js';
import { PRIORITIES } from '../../../core/priority.js';
import { FRONT, LEAKY_LEAD_MS, type Charge, type Turn } from '../charge.js';
import { GLOBAL_KEY } from '../keys/client-key.js';
import type { Subject } from '../rules/rule.js';

/** For a call that nobody could retry. */
const UNATTENDED_PATIENCE_MS = 86_400_000;
/** Background work asks this often for a Redis that is down. */
const ABSENT_STORE_MS = 1000;
/** A leaky bucket with no `wait` bounds only who may join. Those in line sit out such a pause. */
const LEAKY_OVERTIME_MS = 60_000;

// A dependency counts a call when it arrives, so a late call followed by a prompt one would break
// its limit. A paced window is therefore this much longer than the dependency's.
const MARGIN = { share: 0.014, mostMs: 500 };
/** For a call that did not wait: it may have to connect first, and a longer margin costs nothing. */
const COLD_MARGIN = { share: 0.05, mostMs: 1000 };

/** Whether the charge waits in line when it is over its limit. */
export function waits({ settings }: Charge, subject: Subject | undefined): boolean {
  if (settings.shadow) return false;
  return settings.waitMs > 0 || subject?.background !== undefined || subject?.isPaced === true;
}

type Wish = Charge & { readonly turn: Turn };

const globalLast = (a: Wish, b: Wish): number =>
  Number(a.key === GLOBAL_KEY) - Number(b.key === GLOBAL_KEY);

/** One call that may wait for the permits of one stage. */
export class Waiter implements Linked<Waiter> {
  previous: Waiter | undefined = undefined;
  next: Waiter | undefined = undefined;
  state: 'waiting' | 'asking' | 'granted' | 'gone' = 'waiting';
  /** When its turn is expected. Once granted, when it may go. */
  dueAt = 0;
  /** When it asks again, once it is first. */
  askAt = 0;
  /** The round of questions that it was last in. */
  round = 0;
  hasWaited = false;
  /** Hears each time that it is told to wait. */
  onPutOff: (() => void) | undefined = undefined;
  /** Set when it enters a line. */
  arrivedAt = 0;
  /** Lines are joined in this order, so nobody holds a place in a wider one that they cannot use. */
  private readonly wishes: Wish[] = [];

  constructor(
    readonly charges: readonly Charge[],
    readonly subject: Subject | undefined,
    private readonly hasMargin: boolean,
  ) {
    for (const charge of charges) if (waits(charge, subject)) this.wishes.push(this.wishOf(charge));
    if (this.wishes.length > 1) this.wishes.sort(globalLast);
    for (const { key, turn } of this.wishes) turn.joins = key === this.first.key;
  }

  /** The charge whose policy counts and bounds this waiter. */
  get first(): Charge {
    return this.wishes[0] as Wish;
  }

  get rank(): number {
    return PRIORITIES.indexOf(this.subject?.priority ?? 'normal');
  }

  /** Waiters in one lane have one priority and one patience, so their waits run out in order. */
  get lane(): string {
    return `${this.rank} ${this.subject?.background !== undefined}`;
  }

  /** Whether it has a place in a wider line, which it cannot use since its own key is paused. */
  get blocksOthers(): boolean {
    const { key } = this.first;
    const isHeld = this.wishes.some((wish) => wish.key === key && wish.refuses);
    return isHeld && this.wishes.some((wish) => wish.key !== key && wish.turn.joins);
  }

  /** Whether background work waits so long. Once its patience has run out, only the rule says. */
  accepts(waitMs: number): boolean {
    const background = this.subject?.background;
    if (background?.patience.isCancelled) return waitMs <= this.first.settings.waitMs;
    return waitMs <= (background?.longestWaitMs() ?? Infinity);
  }

  /** Sets what the store is told. With `mayWait` off, the call passes now or not at all. */
  prepare(now: number, mayWait: boolean): void {
    for (const charge of this.wishes) {
      const { turn } = charge;
      if (charge.settings !== charge.policy.settings) this.followUpdate(charge);
      if (this.hasWaited) {
        turn.patienceMs = Math.max(0, turn.longestMs - Math.floor(now - this.arrivedAt));
        // A bucket's margin is in its rate.
        const isBucket = charge.settings.algorithm.endsWith('bucket');
        turn.lagMs = isBucket ? 0 : this.marginOf(charge, MARGIN);
      }
      if (!mayWait) turn.patienceMs = 0;
    }
  }

  /** After a refusal: how long until it should ask again, or `undefined` if it cannot make it. */
  msUntilAsking(): number | undefined {
    let longestMs = 0;
    for (const charge of this.charges) {
      const { turn, retryAfterMs, settings } = charge;
      if (charge.denies && !(this.subject?.background && turn?.patienceMs)) return undefined;
      if (charge.denies) longestMs = Math.max(longestMs, ABSENT_STORE_MS);
      if (!charge.refuses) continue;
      if (!turn || !charge.canEverFit || retryAfterMs > turn.patienceMs) return undefined;
      const hasLead = settings.algorithm === 'leaky-bucket' && retryAfterMs > LEAKY_LEAD_MS;
      longestMs = Math.max(longestMs, retryAfterMs - (hasLead ? LEAKY_LEAD_MS : 0));
    }
    return longestMs;
  }

  /**
   * Takes places in the lines of the next key, once the keys before it have room. So a tenant that
   * waits for its own limit stands in nobody's way in a line that all tenants share.
   */
  joinNextLines(): boolean {
    const { wishes } = this;
    if (wishes.some(({ refuses, turn }) => turn.joins && refuses)) return false;
    const key = wishes.find(({ turn }) => !turn.joins && turn.ticket !== FRONT)?.key;
    for (const wish of wishes) wish.turn.joins ||= wish.key === key;
    return key !== undefined;
  }

  leaveWiderLines(): void {
    for (const charge of this.wishes) {
      const { key, turn, policy } = charge;
      if (key === this.first.key || !turn.joins || this.state === 'asking') continue;
      policy.quotas.leaveLine(charge);
      turn.joins = false;
      turn.ticket = turn.localTicket = 0;
    }
  }

  /** On a busy machine a call may start well after its permit was taken, which must then count later. */
  coverLateness(): void {
    if (!this.hasMargin) return;
    for (const charge of this.wishes) {
      const { holder, chargedAt, settings, cost, turn } = charge;
      if (!holder || cost === 0) continue;
      const now = holder.now(charge);
      // The other half of the margin is for the way to the dependency.
      const marginMs = Math.max(turn.lagMs, this.marginOf(charge, MARGIN));
      const lateMs = now - (chargedAt - turn.lagMs) - marginMs / 2;
      if (marginMs === 0 || lateMs <= 0) continue;
      if (settings.algorithm === 'leaky-bucket') {
        holder.correct(charge, (lateMs * turn.rate) / settings.windowMs);
      } else if (settings.algorithm.startsWith('sliding')) {
        holder.correct(charge, cost);
        holder.correct(charge, -cost);
        charge.chargedAt = now + turn.lagMs;
      }
    }
  }

  /** Gives its permits back. Its turn had come, so from now on it needs room and no place. */
  stepBack(): void {
    this.release();
    this.state = 'waiting';
    this.dueAt = this.askAt = 0;
    for (const { turn } of this.wishes) {
      turn.ticket = turn.localTicket = FRONT;
      turn.joins = false;
    }
  }

  /** A leaky bucket with no `wait` tells a refused caller when there will be room in its line. */
  shortenRetryTimes(): void {
    if (this.hasWaited || this.subject?.background) return;
    for (const { decision, settings, turn, canEverFit, refusalBlocks } of this.wishes) {
      if (!decision || settings.waitMs > 0 || !canEverFit || refusalBlocks) continue;
      if (decision.retryAfterMs <= turn.patienceMs) continue;
      decision.retryAfterMs -= turn.patienceMs;
      decision.resetMs = Math.min(decision.resetMs, decision.retryAfterMs);
    }
  }

  release(): void {
    for (const charge of this.charges) charge.release();
  }

  leaveLines(): void {
    for (const charge of this.wishes) charge.policy.quotas.leaveLine(charge);
  }

  /** It keeps its place and the wait that it was promised. */
  private followUpdate(charge: Wish): void {
    const { settings } = charge.policy;
    if (typeof settings.limit === 'number' && settings.limit !== charge.settings.limit) {
      charge.limit = settings.limit;
    }
    charge.settings = settings;
    charge.turn.rate = this.rateOf(charge);
  }

  private marginOf({ settings }: Charge, { share, mostMs }: typeof MARGIN): number {
    if (!this.hasMargin || settings.calendar) return 0;
    return Math.min(Math.ceil(settings.windowMs * share), mostMs);
  }

  private rateOf(charge: Charge): number {
    const { windowMs } = charge.settings;
    const marginMs = this.marginOf(charge, MARGIN);
    return marginMs > 0 ? (charge.limit * windowMs) / (windowMs + marginMs) : charge.limit;
  }

  private wishOf(charge: Charge): Wish {
    const { windowMs, waitMs } = charge.settings;
    const rate = this.rateOf(charge);
    let patienceMs = waitMs;
    let overtimeMs = Math.ceil(waitMs / 20);
    if (this.subject?.background) {
      patienceMs = Math.max(waitMs, UNATTENDED_PATIENCE_MS);
      overtimeMs = 0;
    } else if (waitMs === 0) {
      const room = charge.canEverFit ? charge.capacity - charge.cost : 0;
      patienceMs = room && Math.ceil((room * windowMs) / rate);
      overtimeMs = LEAKY_OVERTIME_MS;
    }
    const lagMs = this.marginOf(charge, COLD_MARGIN);
    const timeLeftMs = Math.floor(this.subject?.timeLeftMs ?? Infinity);
    const longestMs = Math.min(patienceMs + overtimeMs, timeLeftMs);
    patienceMs = Math.min(patienceMs, timeLeftMs);
    // A caller with an address is a client of ours.
    const isOutbound = charge.settings.paces && !this.subject?.address;
    const place = { rank: this.rank, joins: false, ticket: 0, localTicket: 0 };
    const permit = { rate, lagMs, serial: 0, isProbe: false };
    charge.turn = { patienceMs, longestMs, isOutbound, ...place, ...permit };
    return charge as Wish;
  }
}
