import * as v from 'valibot';
import {
  accepting,
  duration,
  optionsObject,
  percentage,
  readFlag,
  type Schema,
} from '../../core/option-schemas.js';

const fromOptions = v.pipe(
  optionsObject({
    maxEventLoopDelay: v.optional(duration(), 50),
    maxUtilizationPercentage: v.optional(
      v.pipe(percentage, v.minValue(1, 'must be a percentage from 1 to 100')),
      90,
    ),
    after: v.optional(duration(0), 500),
  }),
  v.transform((options) => ({
    maxDelayMs: options.maxEventLoopDelay,
    /** From 0 to 1. */
    maxUtilization: options.maxUtilizationPercentage / 100,
    afterMs: options.after,
  })),
);

export type OverloadSettings = v.InferOutput<typeof fromOptions>;

const fromFlag = v.pipe(
  accepting('true, false or an object of options', (value) => readFlag(value ?? false)),
  v.transform((on) => (on ? v.parse(fromOptions, {}) : undefined)),
);

/** Gives `undefined` when shedding is off. */
export const overloadSchema: Schema<OverloadSettings | undefined> = v.lazy((input) =>
  typeof input === 'object' && input !== null ? fromOptions : fromFlag,
);
