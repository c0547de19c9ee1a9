import type { Readable } from 'node:stream';
import { ignore } from '../promises.js';

type AnyStream = Partial<ReadableStream & Readable>;

/** Where errors keep a response, and responses a body. Nest's `StreamableFile` has a `stream`. */
const PARTS = ['result', 'response', 'cause', 'body', 'data', 'stream'];
const DEEPEST = 3;

function streamsIn(value: unknown, depth = 0): AnyStream[] {
  if (typeof value !== 'object' || value === null) return [];
  try {
    const { getReader, pipe, destroy } = value as AnyStream;
    // The app's own result may have a `cancel` or `destroy` that means something else.
    if (getReader ?? (pipe && destroy)) return [value];
    if (depth === DEEPEST) return [];
    return PARTS.flatMap((part) => streamsIn(Reflect.get(value, part), depth + 1));
  } catch {
    // A getter or a proxy of the app's threw, so this is no response.
    return [];
  }
}

/** Closes the streams of a result or an error that nobody will read, but for those in `replacement`. */
export function release(outcome: unknown, replacement?: unknown): void {
  const kept = streamsIn(replacement);
  for (const stream of streamsIn(outcome)) {
    if (kept.includes(stream)) continue;
    if (stream.getReader) stream.cancel?.().catch(ignore);
    else stream.on?.('error', ignore).destroy();
  }
}
