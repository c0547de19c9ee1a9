// Time for a whole system in one process. It stands still while any socket has work, and then jumps
// to the next timer, so a busy machine changes no result.
import { Socket } from 'node:net';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { ManualClock } from 'nestjs-breakwater/testing';

/** Bytes on loopback arrive within one turn of the event loop. */
const QUIET_TURNS = 2;

let socketEvents = 0;
for (const method of ['emit', 'write', 'push', 'connect', 'destroy']) {
  const original = Reflect.get(Socket.prototype, method) as (...args: unknown[]) => unknown;
  Reflect.set(Socket.prototype, method, function (this: Socket, ...args: unknown[]) {
    socketEvents++;
    return original.apply(this, args);
  });
}

export class VirtualClock extends ManualClock {
  private ms = 0;
  /** By the millisecond in which they are due. */
  private readonly due = new Map<number, Set<() => void>>();

  override now(): number {
    return this.ms;
  }

  override setTimer(callback: () => void, delayMs: number): { cancel(): void } {
    const dueAt = this.ms + Math.max(1, Math.ceil(delayMs));
    const due = this.due.get(dueAt) ?? new Set();
    const fire = (): void => callback();
    this.due.set(dueAt, due.add(fire));
    return { cancel: () => due.delete(fire) };
  }

  sleep(ms: number): Promise<void> {
    return new Promise((resolve) => this.setTimer(resolve, ms));
  }

  async runUntil(time: number): Promise<void> {
    while (this.ms < time) {
      const due = this.due.get(++this.ms);
      this.due.delete(this.ms);
      if (!due?.size) continue;
      for (const fire of due) fire();
      await untilQuiet();
    }
  }
}

async function untilQuiet(): Promise<void> {
  for (let quiet = 0; quiet < QUIET_TURNS;) {
    const before = socketEvents;
    await nextTurn();
    quiet = socketEvents === before ? quiet + 1 : 0;
  }
}
