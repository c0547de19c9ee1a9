import * as v from 'valibot';
import { overloadSchema } from '../policies/overload/overload.settings.js';
import {
  accepting,
  duration,
  optionsObject,
  parseOptions,
  wholeNumber,
} from '../core/option-schemas.js';
import type { RawOptions } from '../core/policy.js';
import { httpOptionSchemas } from './transports/http/http.settings.js';
import { redisTargetSchema } from '../redis/redis-target.schema.js';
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

const schema = v.pipe(
  optionsObject({
    redis: v.optional(redisTargetSchema),
    queueRedis: v.optional(redisTargetSchema),
    prefix: v.optional(prefix),
    storeTimeout: v.optional(duration(), '250ms'),
    globalRateLimit: v.optional(
      accepting('a rule or a list of rules', (value): unknown[] => [value].flat()),
      [],
    ),
    rateLimits: namedPolicies,
    circuits: namedPolicies,
    queues: namedPolicies,
    retries: namedPolicies,
    maxKeys: v.optional(wholeNumber(1), 1_000_000),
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

export type ResilienceSettings = v.InferOutput<typeof schema>;

export function parseResilienceSettings(options: unknown = {}): ResilienceSettings {
  return parseOptions(schema, options, 'ResilienceModule');
}
