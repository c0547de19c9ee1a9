import { OverloadGate } from '../../libs/resilience/src/policies/overload/overload-gate.js';
import { overloadSchema } from '../../libs/resilience/src/policies/overload/overload.settings.js';
import { ResilienceEvents } from '../../libs/resilience/src/core/events.js';
import { parseOptions } from '../../libs/resilience/src/core/option-schemas.js';
import type { PriorityLevel } from '../../libs/resilience/src/core/priority.js';
import { exponential, seededRandom } from './simulation.js';

export interface Load {
  perSecond: number;
  forMs: number;
  handlerMs: number;
  /** The handler's CPU time comes after waiting this long for I/O. */
  ioMs?: number;
  /** Other work, such as a cron job's: when it blocks the loop, and for how long. */
  blocks?: [atMs: number, forMs: number][];
  /** Each request takes one of these at random. */
  priorities?: PriorityLevel[];
}

export interface Served {
  priority: PriorityLevel;
  admitted: boolean;
  latencyMs: number;
}

const REFUSAL_MS = 0.1;

/** A server in simulated time. Each turn runs its timer, then every request that was waiting. */
export class SimulatedLoop {
  readonly gate: OverloadGate;
  readonly events = new ResilienceEvents();
  private time = 0;
  private idle = 0;
  private readonly afterRequest: (() => void)[] = [];
  private lastArrival = 0;
  private timer: { dueAt: number; callback: () => void } | undefined;
  private readonly random: () => number;

  constructor(options: unknown = true, seed = 1) {
    this.random = seededRandom(seed);
    this.gate = new OverloadGate(this, parseOptions(overloadSchema, options, 'overload'), this);
    this.gate.start();
  }

  now = () => this.time;
  idleMs = () => this.idle;
  afterCallback = (callback: () => void) => this.afterRequest.push(callback);

  setTimer(callback: () => void, delayMs: number) {
    this.timer = { dueAt: this.time + delayMs, callback };
    return { cancel: () => (this.timer = undefined) };
  }

  /** Blocks the loop. The next load's requests keep arriving meanwhile. */
  block(ms: number): void {
    this.time += ms;
  }

  serve({
    perSecond,
    forMs,
    handlerMs,
    ioMs,
    blocks = [],
    priorities = ['normal'],
  }: Load): Served[] {
    const served: Served[] = [];
    const pending = [...blocks];
    const until = this.lastArrival + forMs;
    let arrival = this.lastArrival + exponential(1000 / perSecond, this.random);
    const resuming: { at: number; request: Served }[] = [];
    while (arrival < until || resuming.length > 0) {
      if (pending[0]?.[0] <= this.time - this.lastArrival) this.block(pending.shift()[1]);
      if (this.timer.dueAt <= this.time) this.timer.callback();
      const wakeAt = Math.max(
        this.time,
        Math.min(
          arrival < until ? arrival : Infinity,
          this.timer.dueAt,
          resuming[0]?.at ?? Infinity,
        ),
      );
      this.idle += wakeAt - this.time;
      this.time = wakeAt;
      while (resuming[0]?.at <= wakeAt) {
        this.time += handlerMs;
        const { at, request } = resuming.shift();
        this.gate.requestEnded();
        request.latencyMs += this.time - at;
      }
      while (arrival <= wakeAt && arrival < until) {
        const priority = priorities[Math.floor(this.random() * priorities.length)];
        const admitted = this.gate.admits(priority);
        this.time += admitted && !ioMs ? handlerMs : REFUSAL_MS;
        this.afterRequest.pop()?.();
        served.push({ priority, admitted, latencyMs: this.time - arrival });
        if (admitted && ioMs) resuming.push({ at: this.time + ioMs, request: served.at(-1) });
        else if (admitted) this.gate.requestEnded();
        arrival += exponential(1000 / perSecond, this.random);
      }
    }
    this.lastArrival = until;
    return served;
  }
}
