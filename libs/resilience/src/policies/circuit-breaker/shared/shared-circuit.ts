import { randomUUID } from 'node:crypto';
import type { Timer } from '../../../core/clock.js';
import { CircuitGroup } from '../circuit-group.js';
import {
  Circuit,
  PAUSE_OVER,
  type AttemptOutcome,
  PROBE_WAIT_MS,
  probePatienceMs,
  type Cause,
  type CircuitHost,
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
export type ReleaseLease = (outcome: AttemptOutcome) => void;

const FLEET: Cause = { reason: 'fleet' };
const ASK_AGAIN_MS = 250;
const RENEW_EVERY_MS = LEASE_MS / 4;
const SYNCED_AT_ONCE = 100;

function openingOf(phase: Phase): Report['news'] | undefined {
  if (phase.state !== 'open') return phase.state === 'half-open' ? 'open' : undefined;
  if (phase.until === Infinity) return 'forced';
  return phase.isPause ? 'paused' : 'open';
}

/** A circuit that decides alone and at once, then tells the fleet and takes on its state. */
export class SharedCircuit extends Circuit {
  /** Fulfils when every trip to Redis begun so far has ended. They run one at a time, in order. */
  trips: Promise<unknown> = Promise.resolve();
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

  override isBlankSince(time: number): boolean {
    return this.quiet && super.isBlankSince(time);
  }

  sync(): Promise<unknown> {
    this.lastUsedAt = this.host.clock.now();
    if (this.syncIsQueued) return this.trips;
    this.syncIsQueued = true;
    return this.send();
  }

  /** Asks for one of the fleet's places for a probe. Without Redis, the instance grants its own. */
  async claim(): Promise<ReleaseLease | undefined> {
    const token = randomUUID();
    const view = await this.send({ action: 'claim', token });
    if (view?.granted !== false) return this.hold(token);
    this.askAgainAt = this.host.clock.now() + ASK_AGAIN_MS;
    return undefined;
  }

  protected override enter(phase: Phase, cause: Cause, forMs?: number): void {
    this.askAgainAt = -Infinity;
    // Each instance, and Redis, sees the end of a pause for itself.
    if (cause !== FLEET && cause !== PAUSE_OVER && this.isNews(phase)) {
      const closing = cause.reason === 'manual' ? 'reset' : 'recovered';
      this.unsent = { news: openingOf(phase) ?? closing };
      void this.sync();
    }
    super.enter(phase, cause, forMs);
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
      void this.send({ action: 'renew', token });
      timer = clock.setTimer(renew, RENEW_EVERY_MS);
    };
    timer = clock.setTimer(renew, RENEW_EVERY_MS);
    return (outcome) => {
      timer.cancel();
      this.askAgainAt = -Infinity;
      void this.send({ action: outcome === 'success' ? 'pass' : 'free', token });
    };
  }

  private send(request?: LeaseRequest): Promise<FleetView | undefined> {
    const trip = this.trips.then(async () => {
      if (!request) this.syncIsQueued = false;
      const { unsent } = this;
      const { halfOpenProbes } = this.host.settings;
      const view = await this.store.sync(this.id, this.report(), request, halfOpenProbes);
      // After a newer change here the answer is out of date, and another trip follows.
      if (view && this.unsent === unsent) {
        this.unsent = undefined;
        this.adopt(view);
      }
      return view;
    });
    this.trips = trip;
    return trip;
  }

  private report(): Report {
    const { phase, unsent, forced } = this;
    const news = unsent?.news ?? openingOf(phase) ?? 'none';
    const openForMs = forced ? 0 : this.openForMs(this.host.clock.now());
    return { news, onlyIfUnknown: !unsent, openForMs };
  }

  private adopt({ state, openForMs }: FleetView): void {
    if (state === 'closed') {
      if (this.phase.state !== 'closed') this.close(FLEET);
    } else if (state === 'forced' || openForMs > 0) {
      this.open(state === 'forced' ? Infinity : openForMs, FLEET, state === 'paused');
    } else if (this.phase.state !== 'half-open') {
      this.halfOpen(FLEET);
    }
  }
}

/** The circuits of a shared policy, kept in step with the fleet. */
export class SharedGroup extends CircuitGroup<SharedCircuit> {
  constructor(
    host: CircuitHost,
    place: string,
    private readonly store: FleetStore,
  ) {
    super(host, place, (id) => new SharedCircuit(host, store, id));
    store.subscribe(
      (id) => void this.forId(id).sync(),
      () => void this.catchUp(),
    );
  }

  /** Learns, and tells, what happened while this instance could not hear the fleet. */
  async catchUp(): Promise<void> {
    const theirs = (await this.store.unclosedIds()).map((id) => this.forId(id));
    const circuits = [...new Set([...theirs, ...this.all().filter(({ quiet }) => !quiet)])];
    while (circuits.length > 0) {
      await Promise.all(circuits.splice(0, SYNCED_AT_ONCE).map((circuit) => circuit.sync()));
    }
  }

  async flush(): Promise<void> {
    await Promise.all(this.all().map(({ trips }) => trips));
  }
}
