import * as v from 'valibot';
import { ResilienceConfigError } from '../core/config-error.js';
import {
  accepting,
  duration,
  optionsObject,
  parseOptions,
  readNumber,
  show,
} from '../core/option-schemas.js';
import { isOptionsObject } from '../core/policy-reference.js';
import type { RawOptions } from '../core/policy.js';
import { digestOfText } from '../policies/rate-limit/keys/client-key.js';
import { keyText } from '../core/key-text.js';
import { AddressRange } from './address-range.js';

const LONGEST_OVERRIDE = 16_384;
const LONGEST_USER_ID = 1000;

function text(longest: number) {
  const schema = accepting(`text of at most ${longest} characters`, (value) =>
    typeof value === 'string' && value.length <= longest ? value.trim() : undefined,
  );
  return v.optional(schema);
}

/** Whoever types `30` in an incident does not mean milliseconds, and may mean minutes or days. */
export const withUnit = v.pipe(
  v.unknown(),
  v.check(
    (value) => typeof value !== 'string' || !readNumber(value),
    ({ input }) => {
      const number = String(input).trim();
      return `needs a unit, as in ${number}s, ${number}m, ${number}h or ${number}d`;
    },
  ),
);

const note = { by: text(200), reason: text(500) };
const noteSchema = optionsObject(note);
const timedSchema = optionsObject({ ...note, for: v.optional(v.pipe(withUnit, duration()), '1h') });

export function readNote(options: unknown = {}, place: string) {
  return parseOptions(noteSchema, options, place);
}

export function readTimedNote(options: unknown = {}, place: string) {
  const { for: forMs, ...rest } = parseOptions(timedSchema, options, place);
  return { ...rest, forMs };
}

export function readName(name: unknown, place: string): string {
  if (typeof name === 'string' && name.trim() !== '') return name.trim();
  throw new ResilienceConfigError(place, `needs text, but got ${show(name)}`);
}

/** `target` is how the client is stored and logged. */
export interface Client {
  readonly target: string;
  readonly range?: AddressRange;
  readonly user?: string;
}

export function readClient(client: unknown, place: string): Client {
  const { address, user } = Object(client) as Record<string, unknown>;
  if ((address === undefined) === (user === undefined)) {
    throw new ResilienceConfigError(place, 'takes either { address } or { user }');
  }
  if (user !== undefined) {
    const id = keyText(typeof user === 'string' ? user.trim() : user, place);
    if (id && id.length <= LONGEST_USER_ID) return { target: digestOfText(id), user: id };
    throw new ResilienceConfigError(place, `user must have 1 to ${LONGEST_USER_ID} characters`);
  }
  const range = typeof address === 'string' ? AddressRange.read(address) : undefined;
  if (range) return { target: range.toString(), range };
  const cause = `address must be an IP address or a range such as 203.0.113.0/24, but is ${show(address)}`;
  throw new ResilienceConfigError(place, cause);
}

/** Checks the shape of an override. Each policy checks its own options. */
export function readOverride(changes: unknown, kinds: readonly string[], place: string) {
  const named = accepting(
    'an object of named policies, such as { login: { limit: 10 } }',
    (value) =>
      isOptionsObject(value) && Object.values(value).every(isOptionsObject)
        ? (value as Record<string, RawOptions>)
        : undefined,
  );
  const schema = optionsObject(Object.fromEntries(kinds.map((kind) => [kind, v.optional(named)])));
  const entries = Object.entries(parseOptions(schema, changes, place)).flatMap(([kind, policies]) =>
    Object.entries(policies ?? {}).map(([name, options]) => {
      const where = `${place} ${kind}.${name}`;
      return { kind, name: name.trim(), options: readValues(options, where), place: where };
    }),
  );
  if (entries.length === 0) throw new ResilienceConfigError(place, 'names no policy');
  if (
    JSON.stringify(entries.map(({ name, options }) => [name, options])).length > LONGEST_OVERRIDE
  ) {
    throw new ResilienceConfigError(place, `is longer than ${LONGEST_OVERRIDE} characters`);
  }
  return entries;
}

/** Only what other instances would read the same is let through, with or without Redis. */
function readValues(options: RawOptions, place: string): RawOptions {
  if (Object.values(options).every((value) => value === undefined)) {
    throw new ResilienceConfigError(place, 'changes no option');
  }
  const json = JSON.stringify(options, (option, value: unknown) => {
    const isData = typeof value === 'number' ? Number.isFinite(value) : !NOT_DATA.has(typeof value);
    if (isData) return value;
    const cause = `${option} cannot change to ${show(value)}: an override holds numbers, durations and flags`;
    throw new ResilienceConfigError(place, cause);
  });
  return JSON.parse(json) as RawOptions;
}

const NOT_DATA = new Set(['function', 'symbol', 'bigint']);
