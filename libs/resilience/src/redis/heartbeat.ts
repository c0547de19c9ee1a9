import type { Clock, Timer } from '../core/clock.js';

export interface Pulse<Connection> {
  /** The connections that ought to answer now. */
  connections(): Connection[];
  /** An error is an answer too. */
  ping(connection: Connection): Promise<unknown>;
  replace(connection: Connection): void;
  /** While this gives false, pings are rare: a metered Redis charges for them. */
  isBusy?(): boolean;
}

const BEAT_MS = 1000;
/** Counted in beats and not in time, so a stall of our own event loop costs only one. */
const MOST_MISSED_BEATS = 2;
const BEATS_BETWEEN_IDLE_PINGS = 20;

/** Finds connections that died without closing, as when a firewall forgets them. */
export class Heartbeat<Connection> {
  private pings = new Map<Connection, { answered: boolean; missedBeats: number }>();
  private timer: Timer;
  private idleBeats = 0;

  constructor(
    private readonly clock: Clock,
    private readonly pulse: Pulse<Connection>,
  ) {
    this.timer = clock.setTimer(this.beat, BEAT_MS);
  }

  stop(): void {
    this.timer.cancel();
  }

  private readonly beat = (): void => {
    this.timer = this.clock.setTimer(this.beat, BEAT_MS);
    const isDue = (this.pulse.isBusy?.() ?? true) || ++this.idleBeats >= BEATS_BETWEEN_IDLE_PINGS;
    if (isDue) this.idleBeats = 0;
    const earlier = this.pings;
    this.pings = new Map();
    for (const connection of this.pulse.connections()) {
      const ping = earlier.get(connection);
      if (!ping || ping.answered) {
        if (isDue) this.send(connection);
      } else if (++ping.missedBeats < MOST_MISSED_BEATS) this.pings.set(connection, ping);
      else this.pulse.replace(connection);
    }
  };

  private send(connection: Connection): void {
    const ping = { answered: false, missedBeats: 0 };
    const hear = (): void => {
      ping.answered = true;
    };
    this.pings.set(connection, ping);
    this.pulse.ping(connection).then(hear, hear);
  }
}
