import * as v from 'valibot';
import { readWholeNumber, type Schema } from '../core/option-schemas.js';

/** The most used ioredis options. Every other one is passed on too. */
export interface RedisServerOptions {
  host?: string;
  port?: number | string;
  path?: string;
  username?: string;
  password?: string;
  db?: number | string;
  tls?: object;
  keyPrefix?: string;
  /** With `name`, finds the master through Sentinel. */
  sentinels?: { host?: string; port?: number | string }[];
  name?: string;
}

/** An ioredis `Redis` or `Cluster`. Its settings are copied; it is never used or closed. */
export interface RedisClientLike {
  readonly options: object;
  readonly status: string;
  duplicate(): unknown;
}

/** A URL such as `redis://host:6379`, ioredis options, or an ioredis `Redis` or `Cluster`. */
export type RedisTarget =
  string | RedisClientLike | RedisServerOptions | (RedisServerOptions & Record<string, unknown>);

/** @internal */
export function isRedisClient(target: unknown): target is RedisClientLike {
  return typeof (target as { defineCommand?: unknown } | null)?.defineCommand === 'function';
}

const EXPECTED = 'a URL such as redis://host:6379, ioredis options, or an ioredis Redis or Cluster';

/** ioredis would ignore these and quietly connect to localhost. */
const FOREIGN_OPTIONS = ['url', 'uri', 'socket', 'hostname', 'nodes', 'connection', 'client'];

function cleanUrl(text: string): string {
  const url = text.trim().replace(/^rediss?:/i, (scheme) => scheme.toLowerCase());
  return /^[\w.-]+:\d+$/.test(url) ? `redis://${url}` : url;
}

function faultOfUrl(url: string): string | undefined {
  if (url === '' || /^\/[^/]/.test(url)) return undefined;
  if (!/^rediss?:\/\//.test(url)) return 'does not start with redis:// or rediss://';
  try {
    const { hostname, username, password, pathname, hash } = new URL(url);
    decodeURIComponent(username + password);
    if (hostname !== '' && hash === '' && /^\/?\d*$/.test(pathname)) return undefined;
  } catch {
    // The parser's own error quotes the URL, password and all.
  }
  return 'is not a valid URL (special characters in a password must be percent-encoded)';
}

function faultOfOptions(options: RedisServerOptions): string | undefined {
  const foreign = FOREIGN_OPTIONS.find((option) => option in options);
  if (foreign) return `has the option ${foreign}, which ioredis does not know`;
  if (options.port !== undefined && !readWholeNumber(options.port, 1, 65_535)) {
    return 'has a port that is not a number from 1 to 65535';
  }
  if (options.sentinels && !(options.sentinels.length > 0 && options.name)) {
    return "needs both a list of sentinels and the master's name";
  }
  return undefined;
}

function faultOf(target: unknown): string | undefined {
  if (typeof target === 'string') return faultOfUrl(target);
  if (isRedisClient(target)) return undefined;
  if (typeof target !== 'object' || target === null) return `is of type ${typeof target}`;
  if (Array.isArray(target)) return 'is a list';
  if ('then' in target) return 'is a promise';
  return 'duplicate' in target ? "is another library's client" : faultOfOptions(target);
}

/** Blank text means unset. No message quotes the value, which may hold a password. */
export const redisTargetSchema: Schema<RedisTarget | undefined> = v.pipe(
  v.unknown(),
  v.rawTransform(({ dataset: { value }, addIssue }) => {
    const target = typeof value === 'string' ? cleanUrl(value) : value;
    const fault = faultOf(target);
    if (fault) addIssue({ message: `must be ${EXPECTED}, but ${fault}` });
    return target === '' ? undefined : (target as RedisTarget);
  }),
);
