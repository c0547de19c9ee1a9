import * as v from 'valibot';
import { DEFAULT_MAX_KEYS, type JobContext } from '../core/environment.js';
import { overloadSchema } from '../policies/overload/overload.settings.js';
import {
  accepting,
  duration,
  flag,
  optionsObject,
  orOff,
  parseOptions,
  wholeNumber,
} from '../core/option-schemas.js';
import type { RawOptions } from '../core/policy.js';
import { POLICY_KINDS } from './policy-kinds.js';
import { trustCallersSchema } from './transports/callers.js';
import { httpOptionSchemas } from './transports/http/http.settings.js';
import { redisTargetSchema } from '../redis/redis-target.js';
import { isOptionsObject } from '../core/policy-reference.js';

const prefix = accepting('1 to 100 ASCII letters, digits or _ . : -', (value) => {
  const text = typeof value === 'string' ? value.trim() : '';
  return /^[\w.:-]{1,100}$/.test(text) ? text : undefined;
});

const namedPolicies = v.optional(
  accepting('an object of named policies, such as { login: { … } }', (value) =>
    isOptionsObject(value) && Object.values(value).every(isOptionsObject)
      ? (value as Record<string, RawOptions>)
      : undefined,
  ),
  {},
);

const jobContext = accepting('an object with the functions capture and restore', (value) => {
  const { capture, restore } = Object(value) as Record<string, unknown>;
  return typeof capture === 'function' && typeof restore === 'function'
    ? (value as JobContext)
    : undefined;
});

const schema = () =>
  v.pipe(
    optionsObject({
      redis: v.optional(redisTargetSchema),
      queueRedis: v.optional(redisTargetSchema),
      prefix: v.optional(prefix),
      storeTimeout: v.optional(duration(), '250ms'),
      globalRateLimit: v.optional(
        accepting('a rule or a list of rules', (value): unknown[] => [value].flat()),
        [],
      ),
      ...(Object.fromEntries(POLICY_KINDS.map(({ key }) => [key, namedPolicies])) as object),
      deadline: v.optional(orOff(duration())),
      admission: v.optional(flag, true),
      trustCallers: v.optional(orOff(trustCallersSchema)),
      jobContext: v.optional(jobContext),
      maxKeys: v.optional(wholeNumber(1), DEFAULT_MAX_KEYS),
      overload: v.optional(overloadSchema),
      shutdownDelay: v.optional(duration(0), '5s'),
      shutdownTimeout: v.optional(duration(0), '10s'),
      ...httpOptionSchemas,
    }),
    v.check(
      ({ redis, queueRedis, prefix }) => prefix !== undefined || !(redis ?? queueRedis),
      "prefix is required with Redis, so that two services never share quotas or take each other's jobs",
    ),
  );

export type ResilienceSettings = v.InferOutput<ReturnType<typeof schema>>;

export function parseResilienceSettings(options: unknown = {}): ResilienceSettings {
  return parseOptions(schema(), options, 'ResilienceModule');
}
