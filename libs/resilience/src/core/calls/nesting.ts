import { Cancellation } from '../cancellation.js';
import type { Environment } from '../environment.js';
import { ResilienceError } from '../errors.js';
import { ignore } from '../promises.js';
import type { Call, Next } from './call.js';

/** The signal parameter of a call's method. */
export interface SignalParameter {
  /** A method that takes a signal has said that it is safe to drop. */
  readonly isTaken: boolean;
  /** What the caller passed for it. */
  readonly given?: unknown;
}

/**
 * Runs a call under the time limits of the one that made it, and under the signal that its caller
 * passed. Nothing else cancels it from outside, since other requests may be awaiting it too.
 */
export async function runInside(
  outer: Call | undefined,
  call: Call,
  run: Next,
  { isTaken, given }: SignalParameter,
  { tracer, work }: Environment,
): Promise<unknown> {
  const signal = given instanceof AbortSignal ? Cancellation.of(given) : undefined;
  if (outer) call.inherit(outer);
  // One that begins when the time is up starts afresh, since it may be cleaning up.
  const covering = outer?.isOverdue ? undefined : outer;
  const limits = covering?.timeLimits.filter(({ hasEnded }) => !hasEnded) ?? [];
  if (covering) [call.deadline, call.timeLimits] = [covering.deadline, limits];
  if (!isTaken && limits.length > 0) call.insist();

  const cut = (reason: unknown): void => {
    // The outer call hears of its own cancellation through this one.
    if (isTaken || call.watched) outer?.markWatched();
    call.work.cancel(reason);
  };
  const stops = limits.map((limit) => limit.onCancel(cut));
  if (signal) stops.push(call.follow(signal));
  call.trace = tracer?.current();
  // Shutdown waits for an answer or a stream's first value. For a handler its request sees to that.
  const answered = call.request ? ignore : work.begin();
  call.watch({ gave: answered, paused: answered });
  try {
    const result = await run(call);
    if (outer?.progress) outer.progress.answered++;
    return result;
  } catch (error) {
    if (error instanceof ResilienceError) call.trace?.refused(error);
    throw error;
  } finally {
    answered();
    for (const stop of stops) stop();
    for (const source of signal ? [...limits, signal] : limits)
      call.watched?.followWhileUsed(source);
  }
}
