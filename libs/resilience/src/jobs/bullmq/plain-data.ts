import { EventEmitter } from 'node:events';
import { types } from 'node:util';
import { JobTooLargeError } from './job-too-large.error.js';
import { isBinary } from './binary-plugin.js';

export const DEEPEST_NESTING = 100;
/** More values than this cannot fit in a job, so a walk may stop there. */
const MOST_VALUES = 1_000_000;

/** Also true of an object from another realm, such as Jest's. */
function isPlainObject(value: object): boolean {
  const prototype: unknown = Object.getPrototypeOf(value);
  if (prototype === Object.prototype || prototype === null) return true;
  return Object.getPrototypeOf(prototype) === null;
}

/** Whether JSON gives the value back unchanged. */
export function survivesJson(root: unknown): boolean {
  let values = 0;
  const survives = (value: unknown, depth: number): boolean => {
    if (typeof value === 'string' || typeof value === 'boolean' || value === null) return true;
    if (typeof value === 'number') return Number.isFinite(value) && !Object.is(value, -0);
    if (typeof value !== 'object' || depth > DEEPEST_NESTING || ++values > MOST_VALUES)
      return false;
    if (Array.isArray(value)) {
      for (const item of value) if (!survives(item, depth + 1)) return false;
      return true;
    }
    if (!isPlainObject(value)) return false;
    for (const key in value) {
      if (!survives((value as Record<string, unknown>)[key], depth + 1)) return false;
    }
    return true;
  };
  return survives(root, 0);
}

/** A class that keeps its state in private fields would arrive empty. */
function hidesItsData(value: object): boolean {
  if (Object.keys(value).length > 0) return false;
  const members = Object.getOwnPropertyDescriptors(Object.getPrototypeOf(value));
  return Object.keys(members).length > 1;
}

/** The fields of an object that is only data; `undefined` for any other. */
function fieldsOf(value: object): object | undefined {
  if (Object.prototype.toString.call(value) !== '[object Object]') return undefined;
  if (isPlainObject(value)) return value;
  const { toJSON, subscribe } = value as Record<string, unknown>;
  if (value instanceof EventEmitter || typeof subscribe === 'function') return undefined;
  if (typeof toJSON !== 'function') return hidesItsData(value) ? undefined : value;
  // One that turns into a string, such as a Decimal, would arrive as another type.
  const data: unknown = toJSON.call(value);
  return typeof data === 'object' && data !== null && !Array.isArray(data) ? data : undefined;
}

function cannotCarry(value: unknown, path: string): TypeError {
  const { constructor } = Object(value) as { constructor?: { name: string } };
  const kind =
    typeof value === 'object'
      ? `an instance of ${constructor?.name ?? 'Object'}`
      : `a ${typeof value}`;
  return new TypeError(`${path} is ${kind}, which a durable job cannot carry. Pass plain data.`);
}

/** A copy in which each DTO is a plain object. Throws, naming the path, at what is not data. */
export function toPlainData(root: unknown, rootPath: string): unknown {
  const copies = new Map<object, unknown>();

  const remember = <Copy>(original: object, made: Copy): Copy => {
    copies.set(original, made);
    return made;
  };

  const copy = (value: unknown, path: string, depth: number): unknown => {
    if (typeof value === 'function' || typeof value === 'symbol') throw cannotCarry(value, path);
    if (typeof value !== 'object' || value === null) return value;
    if (copies.has(value)) return copies.get(value);
    if (depth > DEEPEST_NESTING) {
      throw new JobTooLargeError(`nested more than ${DEEPEST_NESTING} levels deep`);
    }
    if (Array.isArray(value)) {
      const items = remember<unknown[]>(value, []);
      for (const item of value) items.push(copy(item, `${path}[${items.length}]`, depth + 1));
      return items;
    }
    if (types.isDate(value)) return new Date(value.getTime());
    if (isBinary(value)) return value;
    if (types.isNativeError(value))
      return Object.assign(new Error(value.message), { name: value.name, stack: undefined });
    if (types.isSet(value)) {
      const set = remember(value, new Set());
      for (const item of value) set.add(copy(item, `${path}[${set.size}]`, depth + 1));
      return set;
    }
    if (types.isMap(value)) {
      const map = remember(value, new Map());
      for (const [key, item] of value) {
        const entryPath = `${path}[${map.size}]`;
        map.set(copy(key, entryPath, depth + 1), copy(item, entryPath, depth + 1));
      }
      return map;
    }
    const fields = fieldsOf(value);
    if (!fields) throw cannotCarry(value, path);
    const object = remember<Record<string, unknown>>(value, {});
    for (const [key, item] of Object.entries(fields)) {
      const field = copy(item, `${path}.${key}`, depth + 1);
      if (key !== '__proto__') object[key] = field;
      else Object.defineProperty(object, key, { value: field, enumerable: true });
    }
    return object;
  };

  return copy(root, rootPath, 0);
}
