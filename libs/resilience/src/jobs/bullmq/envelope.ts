import { fromJSON, toJSON, type SerovalJSON } from 'seroval';
import type { TraceHeaders } from '../../core/tracer.js';
import { hiddenFieldsIn, type HiddenFields } from '../class-transformer.js';
import { JobTooLargeError } from './job-too-large.error.js';
import { binaryPlugin } from './binary-plugin.js';
import { DEEPEST_NESTING, survivesJson, toPlainData } from './plain-data.js';

export const FORMAT_VERSION = 1;
const LARGEST_BYTES = 1024 * 1024;

/** A job's arguments or result. What JSON can hold stays readable in BullMQ's tools. */
export interface Envelope {
  readonly v: number;
  readonly json?: unknown;
  readonly seroval?: unknown;
}

/** A job's `data`. */
export interface Payload extends Envelope {
  readonly maxWaitMs?: number;
  /** A caller is waiting for the result. */
  readonly awaited?: true;
  /** That caller is itself a job or an event, so the run waits where it would be refused. */
  readonly patient?: true;
  /** The queues in which that caller, and those that await it, hold a slot. */
  readonly within?: string[];
  /** What `jobContext` captured. */
  readonly context?: Envelope;
  /** The fields of the arguments that class-transformer hides, by the object that has them. */
  readonly hiddenAt?: HiddenFields[];
  /** Their names alone, which is all that 0.2.0 writes and reads. */
  readonly hidden?: string[];
  /** A digest of its `fairBy` tenant. */
  readonly tenant?: string;
  readonly trace?: TraceHeaders;
}

const SEROVAL_OPTIONS = { plugins: [binaryPlugin], depthLimit: 2 * DEEPEST_NESTING };

/** Throws at what cannot be carried. `path` names the value in that error. */
export function pack(value: unknown, path: string, withGetters = false): Envelope {
  if (value === undefined || survivesJson(value)) return { v: FORMAT_VERSION, json: value };
  return packData(toPlainData(value, path, withGetters));
}

function packData(data: unknown): Envelope {
  // A DTO of JSON values is as readable, and as quick, as a plain object.
  if (survivesJson(data)) return { v: FORMAT_VERSION, json: data };
  return { v: FORMAT_VERSION, seroval: toJSON(data, SEROVAL_OPTIONS) };
}

/** As `pack`, with what a result must not show of the arguments once they have lost their classes. */
export function packArguments(args: unknown[], path: string): Payload {
  if (survivesJson(args)) return { v: FORMAT_VERSION, json: args };
  const copies = new Map<object, unknown>();
  const data = toPlainData(args, path, true, copies);
  const hiddenAt = hiddenFieldsIn(data, copies);
  if (hiddenAt.length === 0) return packData(data);
  const hidden = [...new Set(hiddenAt.flatMap(({ fields }) => fields))];
  // JSON would make two objects of one that stands in two places, and only one path is noted.
  return { v: FORMAT_VERSION, seroval: toJSON(data, SEROVAL_OPTIONS), hiddenAt, hidden };
}

export function unpack({ json, seroval }: Envelope): unknown {
  return seroval === undefined ? json : fromJSON(seroval as SerovalJSON, SEROVAL_OPTIONS);
}

export function resultFrom(returnValue: string): unknown {
  return unpack(JSON.parse(returnValue) as Envelope);
}

/** Throws if it is too large for a job. */
export function toText(envelope: Payload): string {
  const text = JSON.stringify(envelope);
  // No character takes more than three bytes.
  if (text.length * 3 > LARGEST_BYTES && Buffer.byteLength(text) > LARGEST_BYTES) {
    throw new JobTooLargeError(`larger than ${LARGEST_BYTES} bytes`);
  }
  return text;
}
