import { types } from 'node:util';
import { createPlugin, type SerovalNode } from 'seroval';

type Binary = ArrayBuffer | NodeJS.TypedArray;

const VIEWS = [
  Int8Array,
  Uint8Array,
  Uint8ClampedArray,
  Int16Array,
  Uint16Array,
  Int32Array,
  Uint32Array,
  Float32Array,
  Float64Array,
  BigInt64Array,
  BigUint64Array,
];

function kindOf(value: Binary): string {
  return Buffer.isBuffer(value) ? 'Buffer' : value[Symbol.toStringTag];
}

function viewOf(kind: string): (new (buffer: ArrayBuffer) => Binary) | undefined {
  return VIEWS.find(({ name }) => name === kind);
}

export function isBinary(value: unknown): value is Binary {
  if (!types.isTypedArray(value)) return types.isArrayBuffer(value);
  return viewOf(value[Symbol.toStringTag]) !== undefined;
}

function toBase64(value: Binary): string {
  if (!ArrayBuffer.isView(value)) return Buffer.from(value).toString('base64');
  return Buffer.from(value.buffer, value.byteOffset, value.byteLength).toString('base64');
}

function fromBase64(kind: string, base64: string): Binary {
  const bytes = Buffer.from(base64, 'base64');
  if (kind === 'Buffer') return bytes;
  const { buffer } = new Uint8Array(bytes);
  const View = viewOf(kind);
  return View ? new View(buffer) : buffer;
}

/** Left alone, seroval makes a Buffer a Uint8Array and stores the whole pool that it is part of. */
export const binaryPlugin = createPlugin<Binary, { kind: SerovalNode; base64: SerovalNode }>({
  tag: 'binary',
  test: isBinary,
  parse: {
    sync: (value, context) => ({
      kind: context.parse(kindOf(value)),
      base64: context.parse(toBase64(value)),
    }),
  },
  serialize() {
    throw new Error('Jobs are stored as JSON, never as code');
  },
  deserialize: ({ kind, base64 }, context) =>
    fromBase64(context.deserialize(kind), context.deserialize(base64)),
});
