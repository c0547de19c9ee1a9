import type { Timer } from '../../../core/clock.js';
import { LinkedList } from '../../../core/linked-list.js';
import type { QuotaStore } from '../charge.js';
import { refusalOf } from '../rules/refusal.js';
import type { Waiter } from './waiter.js';

/** The first waiter asks at least this often, so it learns of a refund or a new limit. */
const ASK_EVERY_MS = 1000;
/** While turns come when they were expected, a new first waiter checks its own at most this often. */
const CHECK_EVERY_MS = 250;
const LONGEST_REACH = 1024;

/**
 * The calls of this instance that wait in one lane for the same keys, on one timer. Only the first
 * keeps asking, and those whose turn is due. A permit is taken only when its call can go, so a
 * waiter that leaves has spent nothing, and a pause holds them all.
 */
export class WaitLine {
  private readonly waiting = new LinkedList<Waiter>();
  /** They have their permits, and wait out a leaky bucket's last milliseconds. */
  private readonly granted = new LinkedList<Waiter>();
  private timer: Timer | undefined;
  private timerAt = Infinity;
  private round = 0;
  /** How many ask before they are due. It doubles while they all pass. */
  private reach = 0;
  private checkAt = 0;
  private askedAt: number;
  /** The round in which a dependency last asked for a pause. */
  private pausedIn = -1;

  /** `onEnd` hears of a waiter whose charges hold their final decisions. */
  constructor(
    private readonly store: QuotaStore,
    private readonly onEnd: (waiter: Waiter) => void,
    private readonly onEmpty: () => void,
  ) {
    this.askedAt = store.clock.now();
  }

  get size(): number {
    return this.waiting.size + this.granted.size;
  }

  add(waiter: Waiter, mayWait: boolean): void {
    this.waiting.push(waiter);
    this.round++;
    this.ask(waiter, mayWait);
    this.advance();
  }

  /** Takes out a waiter that has given up. */
  remove(waiter: Waiter): void {
    const { state } = waiter;
    if (state === 'gone') return;
    const wasFirst = waiter === this.waiting.first || state === 'granted';
    this.takeOut(waiter);
    if (state !== 'asking') this.undo(waiter);
    if (wasFirst) this.wake();
    else this.advance();
  }

  /** There may be room now. */
  wake(): void {
    if (this.waiting.first) this.waiting.first.askAt = 0;
    this.advance();
  }

  /** Permits that were asked for before now must be asked for again. */
  pause(): void {
    this.pausedIn = this.round;
    this.wake();
  }

  private readonly onTimer = (): void => {
    this.timerAt = Infinity;
    this.reach = 0;
    this.advance();
  };

  private advance(): void {
    for (;;) {
      const now = this.store.clock.now();
      const { first: leaving } = this.granted;
      const { first } = this.waiting;
      const askAt =
        first?.state === 'waiting' ? Math.min(first.askAt, this.askedAt + ASK_EVERY_MS) : Infinity;
      const nextAt = Math.min(leaving?.dueAt ?? Infinity, askAt);
      if (leaving && leaving.dueAt <= now) this.letGo(leaving);
      else if (askAt <= now) this.askDue(now);
      else {
        this.sleep(nextAt, now);
        return;
      }
    }
  }

  private sleep(until: number, now: number): void {
    if (until !== this.timerAt) {
      this.timer?.cancel();
      this.timerAt = until;
      if (until < Infinity) this.timer = this.store.clock.setTimer(this.onTimer, until - now, true);
    }
    if (this.size === 0) this.onEmpty();
  }

  private letGo(waiter: Waiter): void {
    if (waiter.round > this.pausedIn) {
      waiter.coverLateness();
      this.takeOut(waiter);
      // Redis took its place away with the permit, but not one from an outage, or a shadow's.
      for (const { turn, holder } of waiter.charges) if (turn && holder) turn.ticket = 0;
      waiter.leaveLines();
      this.onEnd(waiter);
      return;
    }
    for (let last = this.granted.last; last; last = this.granted.last) {
      this.granted.remove(last);
      this.waiting.unshift(last);
      last.stepBack();
    }
  }

  private askDue(now: number): void {
    this.askedAt = now;
    const due: Waiter[] = [];
    for (let waiter = this.waiting.first; waiter; waiter = waiter.next) {
      if (due.length >= (waiter.dueAt > now ? this.reach || 1 : LONGEST_REACH)) break;
      if (waiter.state === 'waiting') due.push(waiter);
    }
    this.round++;
    this.reach = Math.min(2 * this.reach || 1, LONGEST_REACH);
    for (const waiter of due) if (waiter.state === 'waiting') this.ask(waiter, true);
  }

  private ask(waiter: Waiter, mayWait: boolean): void {
    waiter.state = 'asking';
    waiter.round = this.round;
    waiter.prepare(this.store.clock.now(), mayWait);
    const answer = this.store.take(waiter.charges);
    if (!answer) this.hear(waiter);
    void answer?.then(() => {
      this.hear(waiter);
      this.advance();
    });
  }

  private hear(waiter: Waiter): void {
    if (waiter.state === 'gone') this.undo(waiter);
    else if (refusalOf(waiter.charges)) this.putOff(waiter);
    else if (waiter === this.waiting.first) this.grant(waiter);
    else waiter.stepBack();
  }

  private grant(waiter: Waiter): void {
    const { charges } = waiter;
    const delayMs = Math.max(
      ...charges.map(({ delayMs, settings }) => (settings.shadow ? 0 : delayMs)),
    );
    this.takeOut(waiter);
    this.granted.push(waiter);
    waiter.state = 'granted';
    waiter.dueAt = this.store.clock.now() + delayMs;
    waiter.hasWaited ||= delayMs > 0;
  }

  private putOff(waiter: Waiter): void {
    const waitMs = waiter.msUntilAsking();
    if (waitMs === undefined) {
      this.takeOut(waiter);
      this.undo(waiter);
      waiter.shortenRetryTimes();
      this.onEnd(waiter);
      return;
    }
    waiter.release();
    if (waiter.joinNextLines()) {
      this.ask(waiter, true);
      return;
    }
    const now = this.store.clock.now();
    if (waiter === this.waiting.first) {
      this.reach = 0;
      if (now + waitMs < waiter.dueAt - 2) this.checkAt = 0;
    }
    waiter.state = 'waiting';
    waiter.hasWaited = true;
    waiter.dueAt = now + waitMs;
    waiter.askAt = waiter.dueAt;
    waiter.onPutOff?.();
    if (waiter !== this.waiting.first || !waiter.blocksOthers) return;
    for (let held: Waiter | undefined = waiter; held; held = held.next) held.leaveWiderLines();
  }

  private undo(waiter: Waiter): void {
    waiter.release();
    waiter.leaveLines();
  }

  private takeOut(waiter: Waiter): void {
    const { next } = waiter;
    const now = this.store.clock.now();
    // An older estimate may be too late, if others have left since.
    const isDoubtful = now < waiter.dueAt || now >= this.checkAt;
    if (waiter === this.waiting.first && next && next.round !== waiter.round && isDoubtful) {
      next.askAt = 0;
      this.checkAt = now + CHECK_EVERY_MS;
    }
    (waiter.state === 'granted' ? this.granted : this.waiting).remove(waiter);
    waiter.state = 'gone';
  }
}
