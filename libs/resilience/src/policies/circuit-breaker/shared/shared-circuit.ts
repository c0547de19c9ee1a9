import { randomUUID } from 'node:crypto';
import type { Timer } from '../../../core/clock.js';
import {
  Circuit,
  PROBE_WAIT_MS,
  probePatienceMs,
  type Cause,
  type CircuitHost,
  type Outcome,
  type Phase,
} from '../circuit.js';
import {
  LEASE_MS,
  type FleetStore,
  type FleetView,
  type LeaseRequest,
  type Report,
} from './fleet-store.js';

/** Gives a probe's place back to the fleet. */
export type ReleaseLease = (outcome: Outcome) => void;

const FLEET: Cause = { reason: 'fleet' };
const ASK_AGAIN_MS = 250;
const RENEW_EVERY_MS = LEASE_MS / 4;

/** A circuit that decides alone and at once, then tells the fleet and takes on its state. */
export class SharedCircuit extends Circuit {
  /** Fulfils when every exchange begun so far has ended. They run one at a time, in order. */
  exchanges: Promise<unknown> = Promise.resolve();
  /** The last change made here, until Redis has it. */
  private unsent: Pick<Report, 'news'> | undefined;
  private syncIsQueued = false;
  private askAgainAt = -Infinity;

  constructor(
    host: CircuitHost,
    private readonly store: FleetStore,
    id?: string,
  ) {
    super(host, id);
  }

  /** A closed circuit with nothing to tell: only the fleet can have news for it. */
  get quiet(): boolean {
    return this.phase.state === 'closed' && !this.unsent;
  }

  override waitMs(now: number): number {
    const waitMs = super.waitMs(now);
    const othersProbe = this.phase.state === 'half-open' && now < this.askAgainAt;
    return othersProbe ? PROBE_WAIT_MS : waitMs;
  }

  sync(): Promise<unknown> {
    if (this.syncIsQueued) return this.exchanges;
    this.syncIsQueued = true;
    return this.exchange();
  }

  /** Asks for one of the fleet's places for a probe. Without Redis, the instance grants its own. */
  async claim(): Promise<ReleaseLease | undefined> {
    const token = randomUUID();
    const view = await this.exchange({ action: 'claim', token });
    if (view?.granted !== false) return this.hold(token);
    this.askAgainAt = this.host.clock.now() + ASK_AGAIN_MS;
    return undefined;
  }

  protected override enter(phase: Phase, cause: Cause, resetMs?: number): void {
    this.askAgainAt = -Infinity;
    if (cause !== FLEET && this.isNews(phase)) {
      const closing = cause.reason === 'manual' ? 'reset' : 'recovered';
      const opening = resetMs === undefined ? 'forced' : 'open';
      this.unsent = { news: phase.state === 'closed' ? closing : opening };
      void this.sync();
    }
    super.enter(phase, cause, resetMs);
  }

  /** Resetting all the keys of a policy must not cost a write for each closed one. */
  private isNews({ state }: Phase): boolean {
    return state === 'open' || (state === 'closed' && (this.id === undefined || !this.quiet));
  }

  private hold(token: string): ReleaseLease {
    const { clock, settings } = this.host;
    const givesUpAt = clock.now() + probePatienceMs(settings) - LEASE_MS;
    let timer: Timer;
    const renew = (): void => {
      if (clock.now() >= givesUpAt) return;
      void this.exchange({ action: 'renew', token });
      timer = clock.setTimer(renew, RENEW_EVERY_MS);
    };
    timer = clock.setTimer(renew, RENEW_EVERY_MS);
    return (outcome) => {
      timer.cancel();
      this.askAgainAt = -Infinity;
      void this.exchange({ action: outcome === 'success' ? 'pass' : 'free', token });
    };
  }

  private exchange(request?: LeaseRequest): Promise<FleetView | undefined> {
    const exchange = this.exchanges.then(async () => {
      if (!request) this.syncIsQueued = false;
      const { unsent } = this;
      const view = await this.store.exchange(this.id, this.report(), request);
      // After a newer change here the answer is out of date, and another exchange follows.
      if (view && this.unsent === unsent) {
        this.unsent = undefined;
        this.adopt(view);
      }
      return view;
    });
    this.exchanges = exchange;
    return exchange;
  }

  private report(): Report {
    const { phase, unsent, forced } = this;
    const leftMs = phase.state === 'open' && !forced ? phase.until - this.host.clock.now() : 0;
    const known = phase.state === 'closed' ? 'none' : forced ? 'forced' : 'open';
    return { news: unsent?.news ?? known, onlyIfUnknown: !unsent, openForMs: Math.max(0, leftMs) };
  }

  private adopt({ state, openForMs }: FleetView): void {
    if (state === 'closed') {
      if (this.phase.state !== 'closed') this.close(FLEET);
    } else if (state === 'forced' || openForMs > 0) {
      this.open(state === 'forced' ? Infinity : openForMs, FLEET);
    } else if (this.phase.state !== 'half-open') {
      this.halfOpen(FLEET);
    }
  }
}
