import * as v from 'valibot';
import { duration, optionsObject, readDuration, show, type Schema } from './option-schemas.js';

/** The pauses between attempts, in milliseconds. */
export interface Backoff {
  readonly min: number;
  readonly max: number;
  /** The length that doubles. It is `min`, unless a range begins at zero. */
  readonly step: number;
  /** The app's own function, which is asked first. */
  readonly custom?: (attempt: number, error: unknown) => unknown;
}

const pause = duration(0);
const range = optionsObject({ min: v.optional(pause), max: v.optional(pause) });

/** Reads `{ min, max }`, a bare `min`, or a function. */
export function backoffSchema(defaults: Pick<Backoff, 'min' | 'max'>): Schema<Backoff> {
  const from = (min: number, max = Math.max(defaults.max, min)) => ({ min, max, step: min });
  const ofRange = v.pipe(
    range,
    v.transform(({ min, max }) => {
      const usualMin = Math.min(defaults.min, max ?? Infinity);
      const backoff = from(min ?? usualMin, max);
      return min === 0 ? { ...backoff, step: usualMin } : backoff;
    }),
    v.forward(
      v.check(
        ({ min, max }) => min <= max,
        ({ input }) => `(${input.min}ms) must not be longer than backoff.max (${input.max}ms)`,
      ),
      ['min'],
    ),
  );
  const ofMin = v.pipe(
    pause,
    v.transform((min) => from(min)),
  );
  const ofFunction = v.pipe(
    v.function(),
    v.transform((custom) => ({ ...from(defaults.min), custom })),
  );
  return v.lazy((input) => {
    if (typeof input === 'function') return ofFunction;
    return typeof input === 'object' ? ofRange : ofMin;
  });
}

/** The pause after `failedRuns` runs: anywhere in the upper half of a ceiling that doubles. */
export function backoffMs({ min, max, step }: Backoff, failedRuns: number, random: number): number {
  const ceiling = Math.min(max, step * 2 ** failedRuns);
  const floor = Math.max(min, ceiling / 2);
  return floor + (ceiling - floor) * random;
}

/** The pause after a failed attempt. A mistake in the app's function is reported, and the default used. */
export function pauseAfter(
  backoff: Backoff,
  attempt: number,
  error: unknown,
  report: (mistake: Error) => void,
): number {
  if (backoff.custom) {
    try {
      const given = backoff.custom(attempt, error);
      const pauseMs = readDuration(given, 0);
      if (pauseMs !== undefined) return pauseMs;
      if (given instanceof Promise) given.catch(report);
      report(new Error(`backoff must give a duration but gave ${show(given)}`));
    } catch (cause) {
      report(new Error('backoff threw, so the default was used', { cause }));
    }
  }
  return Math.round(backoffMs(backoff, attempt, Math.random()));
}
