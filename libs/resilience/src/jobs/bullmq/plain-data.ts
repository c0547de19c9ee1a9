import { EventEmitter } from 'node:events';
import { types } from 'node:util';
import { JobTooLargeError } from './job-too-large.error.js';
import { isBinary } from './binary-plugin.js';

export const DEEPEST_NESTING = 100;
/** More objects than this cannot fit in a job, so a walk may stop there. */
const MOST_OBJECTS = 1_000_000;

/** Also true of an object from another realm, such as Jest's. */
export function isPlainObject(value: object): boolean {
  const prototype: unknown = Object.getPrototypeOf(value);
  if (prototype === Object.prototype || prototype === null) return true;
  return Object.getPrototypeOf(prototype) === null;
}

function isJsonLeaf(value: unknown): boolean {
  if (typeof value === 'number') return Number.isFinite(value) && !Object.is(value, -0);
  return typeof value === 'string' || typeof value === 'boolean' || value === null;
}

/** What is left of a `budget` of objects after this one. Negative if JSON would change it. */
function walkJson(value: unknown, depth: number, budget: number): number {
  if (typeof value !== 'object' || depth > DEEPEST_NESTING || budget-- <= 0) return -1;
  if (Array.isArray(value)) {
    for (const item of value) {
      if (!isJsonLeaf(item) && (budget = walkJson(item, depth + 1, budget)) < 0) return -1;
    }
    return budget;
  }
  const fields = value as Record<string, unknown>;
  if (fields.toJSON !== undefined || !isPlainObject(fields)) return -1;
  for (const key in fields) {
    const item = fields[key];
    if (!isJsonLeaf(item) && (budget = walkJson(item, depth + 1, budget)) < 0) return -1;
  }
  return budget;
}

/** Whether JSON gives the value back unchanged. */
export function survivesJson(value: unknown): boolean {
  return isJsonLeaf(value) || walkJson(value, 0, MOST_OBJECTS) >= 0;
}

/** An error's own strings, numbers and booleans. */
export function simpleFieldsOf(error: object): Record<string, unknown> {
  const simple = Object.entries(error).filter(
    ([key, value]) => key !== 'stack' && ['string', 'number', 'boolean'].includes(typeof value),
  );
  return Object.fromEntries(simple);
}

/** What an object seems to hold besides its own fields: getters, and values that it inherits. */
function* otherKeysOf(value: object): Iterable<string> {
  for (let from = value; ;) {
    const next = Object.getPrototypeOf(from) as object | null;
    if (!next) return;
    for (const [key, member] of Object.entries(Object.getOwnPropertyDescriptors(from))) {
      const isField = from === value && member.enumerable;
      if (!isField && (member.get ?? member.enumerable)) yield key;
    }
    from = next;
  }
}

function tryToRead(from: object, key: string, self: object): unknown {
  try {
    return Reflect.get(from, key, self);
  } catch {
    return undefined;
  }
}

/** An instance's fields, or `undefined` if they are not all of its state. */
function stateOf(value: object, withGetters: boolean): object | undefined {
  const prototype = Object.getPrototypeOf(value) as object;
  const fields: Record<string, unknown> = { ...value };
  if (Object.keys(fields).length === 0 && Reflect.ownKeys(prototype).length > 1) return undefined;
  let likeness: object | undefined;
  for (const key of otherKeysOf(value)) {
    const shown = tryToRead(value, key, value);
    if (shown === undefined || typeof shown === 'function') continue;
    likeness ??= Object.setPrototypeOf({ ...value }, prototype) as object;
    // A getter that fails on the public fields alone reads private ones.
    if (tryToRead(value, key, likeness) === undefined) return undefined;
    // Other objects are left out, since a getter can make new ones without end.
    if (withGetters && (Object(shown) !== shown || types.isDate(shown))) fields[key] = shown;
  }
  return fields;
}

/** The fields of an object that is only data; `undefined` for any other. */
function fieldsOf(value: object, withGetters: boolean): object | undefined {
  if (Object.prototype.toString.call(value) !== '[object Object]') return undefined;
  if (isPlainObject(value)) return value;
  const { toJSON, subscribe } = value as Record<string, unknown>;
  if (value instanceof EventEmitter || typeof subscribe === 'function') return undefined;
  if (typeof toJSON !== 'function') return stateOf(value, withGetters);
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

/**
 * A copy in which each DTO is a plain object. Throws, naming the path, at what is not data. A method
 * may read its argument's getters, whereas a result's would not have been in a route's answer.
 */
export function toPlainData(
  root: unknown,
  rootPath: string,
  withGetters: boolean,
  copies = new Map<object, unknown>(),
): unknown {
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
    if (types.isNativeError(value)) {
      const { name, message, cause } = value;
      const error = remember(value, new Error(message));
      if (types.isNativeError(cause)) error.cause = copy(cause, `${path}.cause`, depth + 1);
      return Object.assign(error, simpleFieldsOf(value), { name, stack: undefined });
    }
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
    const fields = fieldsOf(value, withGetters);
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
