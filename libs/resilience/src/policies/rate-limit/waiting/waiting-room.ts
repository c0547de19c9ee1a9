import { performance } from 'node:perf_hooks';
import { SystemClock, type Clock } from '../../../core/clock.js';
import type { Pauses } from '../../../core/pauses.js';
import type { Charge, QuotaStore } from '../charge.js';
import { refusalOf, toError } from '../rules/refusal.js';
import type { Subject } from '../rules/rule.js';
import { WaitLine } from './wait-line.js';
import { Waiter } from './waiter.js';

/** Over all keys of one policy, unless its `maxWaiters` is higher still. */
const MOST_WAITERS = 100_000;

/** Under a manual clock or fake timers no time passes on the way, and a window is exactly that. */
function isReal(clock: Clock): boolean {
  return clock instanceof SystemClock && globalThis.performance === performance;
}

/** A policy's name has no line break, and a key's length tells where it ends. */
function idOf(charges: readonly Charge[]): string {
  let id = '';
  for (const { policy, key } of charges) id += `${policy.identity.name}\n${key.length}\n${key}`;
  return id;
}

/** Every call that waits for a permit. A key that nobody waits for has nothing here. */
export class WaitingRoom {
  /** By their keys, and then by their lane. */
  private readonly lines = new Map<string, Map<string, WaitLine>>();
  private readonly enders = new Map<Waiter, (error?: { reason: unknown }) => void>();

  constructor(
    private readonly store: QuotaStore,
    private readonly pauses: Pauses,
    private readonly shuttingDown: () => Error,
  ) {}

  /** As the store's `take`, but a promise fulfils after any wait, and rejects if the caller gives up. */
  take(charges: readonly Charge[], subject: Subject | undefined): Promise<void> | undefined {
    const { clock } = this.store;
    const hangUp = subject?.hangUp?.();
    if (hangUp?.isCancelled) return Promise.reject(hangUp.reason);
    const waiter = new Waiter(charges, subject, !!subject?.isPaced && isReal(clock));
    if (this.store.isLocal && this.passesNow(waiter)) return undefined;
    const review = this.review.bind(this, waiter);
    // Its line is in the middle of a round.
    waiter.onPutOff = () => void Promise.resolve().then(review);
    const turn = this.wait(waiter);
    return subject?.background?.waitFor(turn, review) ?? turn;
  }

  /** Permits of this key have come back. A line for several rules finds out within a second. */
  wake(charge: Charge): void {
    if (this.lines.size > 0) for (const line of this.linesOf(idOf([charge]))) line.wake();
  }

  wakeAll(): void {
    for (const id of [...this.lines.keys()]) for (const line of this.linesOf(id)) line.wake();
  }

  pause(charges: readonly Charge[]): void {
    for (const line of this.linesOf(idOf(charges))) line.pause();
  }

  /** The last go first, so that nobody moves up. */
  reviewAll(): void {
    for (const waiter of [...this.enders.keys()].reverse()) this.review(waiter);
  }

  /** Most calls never wait, and need no line. */
  private passesNow(waiter: Waiter): boolean {
    const { charges } = waiter;
    if (this.lines.size > 0 && this.lines.has(idOf(charges))) return false;
    // Its turn may be moments away, and could not always be given back.
    if (charges.some(({ settings }) => settings.algorithm === 'leaky-bucket')) return false;
    void this.store.take(charges);
    if (charges.every(({ refuses }) => !refuses)) return true;
    waiter.release();
    return false;
  }

  /** Refuses a waiter whose turn is too far off for its work, or for an app that is closing. */
  private review(waiter: Waiter): void {
    const end = this.enders.get(waiter);
    const waitMs = Math.max(0, waiter.dueAt - this.store.clock.now());
    if (!this.pauses.fits(waitMs)) end?.({ reason: this.shuttingDown() });
    else if (!waiter.accepts(waitMs)) {
      const refusal = refusalOf(waiter.charges) ?? {
        charge: waiter.first,
        storeUnavailable: false,
      };
      end?.({ reason: toError(refusal) });
    }
  }

  private wait(waiter: Waiter): Promise<void> {
    const { clock } = this.store;
    const { subject } = waiter;
    const line = this.lineOf(idOf(waiter.charges), waiter.lane);
    const { policy, settings } = waiter.first;
    const { counts } = policy;
    waiter.arrivedAt = clock.now();
    return new Promise((resolve, reject) => {
      this.enders.set(waiter, (error) => {
        this.enders.delete(waiter);
        counts.waiting--;
        if (waiter.hasWaited) {
          const waitedMs = clock.now() - waiter.arrivedAt;
          counts.waited++;
          counts.waitedMs += waitedMs;
          subject?.trace?.()?.waited(policy.identity.name, waitedMs);
        }
        if (!error) {
          resolve();
          return;
        }
        line.remove(waiter);
        reject(error.reason);
      });
      const hasRoom = counts.waiting++ < Math.max(MOST_WAITERS, settings.maxWaiters);
      line.add(waiter, hasRoom && line.size < settings.maxWaiters);
      if (waiter.state === 'gone') return;
      subject?.hangUp?.().onCancel((reason) => this.enders.get(waiter)?.({ reason }));
    });
  }

  private linesOf(id: string): WaitLine[] {
    return [...(this.lines.get(id)?.values() ?? [])];
  }

  private lineOf(id: string, lane: string): WaitLine {
    const lanes = this.lines.get(id) ?? new Map<string, WaitLine>();
    const known = lanes.get(lane);
    if (known) return known;
    const line: WaitLine = new WaitLine(
      this.store,
      (waiter) => this.enders.get(waiter)?.(),
      () => {
        if (lanes.get(lane) === line && lanes.delete(lane) && lanes.size === 0)
          this.lines.delete(id);
      },
    );
    this.lines.set(id, lanes.set(lane, line));
    return line;
  }
}
