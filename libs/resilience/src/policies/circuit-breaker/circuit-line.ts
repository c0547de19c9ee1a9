import type { Call } from '../../core/calls/call.js';
import type { Timer } from '../../core/clock.js';
import type { Environment } from '../../core/environment.js';
import { CircuitOpenError } from '../../core/errors.js';
import type { Stage } from '../../core/policy.js';
import { deferred } from '../../core/promises.js';
import type { Circuit } from './circuit.js';

/** A key's circuit has no timer of its own, and a probe may end with no verdict. */
const LOOK_EVERY_MS = 250;
const MOST_WAITERS = 10_000;

interface Waiter {
  readonly call: Call;
  readonly circuit: Circuit;
  readonly end: (mayGoOn: boolean) => void;
}

/** The calls of background work that wait for one policy's open circuits, in order. */
export class CircuitLine {
  private readonly waiters = new Set<Waiter>();
  private timer: Timer | undefined;

  constructor(private readonly environment: Environment) {}

  /** Repeats a stage that has refused such a call, once its circuit would admit it. */
  patiently(run: Stage['run'], circuitOf: (call: Call) => Circuit): Stage['run'] {
    const runOrWait: Stage['run'] = async (call, next) => {
      let wasAdmitted = false as boolean;
      for (;;) {
        try {
          return await run(call, (admitted) => {
            wasAdmitted = true;
            return next(admitted);
          });
        } catch (error) {
          if (wasAdmitted || !(error instanceof CircuitOpenError)) throw error;
          if (!(await this.wait(call, circuitOf(call)))) throw error;
        }
      }
    };
    return (call, next) => (call.background ? runOrWait : run)(call, next);
  }

  /** Lets go those whose circuits have closed, and one probe for each that is half-open. */
  readonly advance = (): void => {
    const { clock, draining } = this.environment;
    const probed = new Set<Circuit>();
    for (const { call, circuit, end } of this.waiters) {
      const mayGoOn = !probed.has(circuit) && circuit.waitMs(clock.now()) === 0;
      if (mayGoOn && !circuit.isClosed) probed.add(circuit);
      // Unlike a timeout, a refusal sends a message back to its broker.
      if (mayGoOn || draining.isCancelled || call.timeLeftMs <= LOOK_EVERY_MS) end(mayGoOn);
    }
    this.timer?.cancel();
    this.timer =
      this.waiters.size > 0 ? clock.setTimer(this.advance, LOOK_EVERY_MS, true) : undefined;
  };

  private async wait(call: Call, circuit: Circuit): Promise<boolean> {
    const { clock, draining } = this.environment;
    const { patient } = call;
    const hasRoom = this.waiters.size < MOST_WAITERS && !draining.isCancelled;
    if (!hasRoom || patient?.longestWaitMs() !== Infinity) return false;
    const { promise, resolve: end } = deferred<boolean>();
    const waiter = { call, circuit, end };
    this.waiters.add(waiter);
    this.timer ??= clock.setTimer(this.advance, LOOK_EVERY_MS, true);
    const mayGoOn = await patient.waitFor(call.work.race(promise), end.bind(undefined, false));
    this.waiters.delete(waiter);
    return mayGoOn === true;
  }
}
