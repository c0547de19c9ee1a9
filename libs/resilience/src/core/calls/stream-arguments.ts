import { Readable } from 'node:stream';

/** The members by which streams, responses and iterators show what has been done with them. */
interface StreamShape extends Partial<Iterable<unknown> & AsyncIterable<unknown>> {
  on?: unknown;
  pipe?: unknown;
  next?: unknown;
  setNoDelay?: unknown;
  getReader?: unknown;
  getWriter?: unknown;
  locked?: boolean;
  bodyUsed?: boolean;
  headersSent?: boolean;
  complete?: boolean;
  destroyed?: boolean;
  readableDidRead?: boolean;
  readableEnded?: boolean;
  readableFlowing?: boolean | null;
  readableLength?: number;
  writableObjectMode?: boolean;
  writableLength?: number;
  bytesWritten?: number;
}

type WasUsed = () => boolean;

/** Deep enough for `command.input.Body`, and bounded so that a large argument stays cheap. */
const DEEPEST = 2;
const WIDEST = 50;

/** For a stream that does not tell. */
const ASSUME_USED: WasUsed = () => true;
const NEVER_USED: WasUsed = () => false;

/**
 * Notes the streams in a call's arguments. The function it gives says whether one has since been
 * read or written, in which case a second run would send only part of the data, or some twice.
 */
export function watchStreams(args: readonly unknown[]): WasUsed {
  let watches: WasUsed[] | undefined;
  search(args, 0, (value, depth) => {
    const watch = watchOf(value, depth);
    if (watch) (watches ??= []).push(watch);
    return watch !== undefined;
  });
  return watches ? () => watches?.some((wasUsed) => wasUsed()) === true : NEVER_USED;
}

/** Whether the arguments hold a server's response that has begun. */
export function hasBegunResponse(args: readonly unknown[]): boolean {
  let found = false;
  search(args, 0, (value) => {
    found ||= value.headersSent === true;
    return isNodeStream(value);
  });
  return found;
}

/** Returns true for an object that is not to be looked into. */
type Visit = (value: StreamShape, depth: number) => boolean;

function search(parent: object, depth: number, visit: Visit): void {
  // `Object.values` is slower, and would run the getters of every key.
  const keys = Array.isArray(parent) ? undefined : Object.keys(parent);
  const count = Math.min((keys ?? (parent as unknown[])).length, WIDEST);
  for (let index = 0; index < count; index++) {
    try {
      const value = keys
        ? (parent as Record<string, unknown>)[keys[index] ?? '']
        : (parent as unknown[])[index];
      if (typeof value !== 'object' || value === null || ArrayBuffer.isView(value)) continue;
      if (!visit(value, depth) && depth < DEEPEST) search(value, depth + 1, visit);
    } catch {
      // A getter or a proxy of the app's threw, so this is no stream.
    }
  }
}

function isNodeStream(value: StreamShape): boolean {
  return typeof value.pipe === 'function' && typeof value.on === 'function';
}

function watchOf(value: StreamShape, depth: number): WasUsed | undefined {
  if (isNodeStream(value)) return watchNodeStream(value, depth);
  if (typeof value.bodyUsed === 'boolean') {
    return value.bodyUsed ? NEVER_USED : () => value.bodyUsed === true;
  }
  if (
    typeof value.locked === 'boolean' &&
    typeof (value.getReader ?? value.getWriter) === 'function'
  ) {
    if (value.getWriter) return ASSUME_USED;
    return () => value.locked === true || Readable.isDisturbed(value as NodeJS.ReadableStream);
  }
  const isIterator =
    typeof value.next === 'function' && (Symbol.iterator in value || Symbol.asyncIterator in value);
  return isIterator ? ASSUME_USED : undefined;
}

function watchNodeStream(stream: StreamShape, depth: number): WasUsed {
  if (stream.headersSent !== undefined) return () => stream.headersSent === true;
  const wasParsed = stream.readableEnded === true || (stream.complete && stream.readableDidRead);
  // A database client holds a socket, and some loggers are streams.
  const isConnection = depth > 0 && stream.setNoDelay !== undefined;
  const isLogger = stream.writableObjectMode && stream.readableFlowing;
  if (wasParsed || isConnection || isLogger) return NEVER_USED;
  if (stream.readableDidRead === undefined && stream.bytesWritten === undefined) return ASSUME_USED;

  const progress = (): string =>
    [
      stream.readableFlowing,
      stream.readableLength,
      stream.writableLength,
      stream.bytesWritten,
    ].join();
  const before = progress();
  return () =>
    stream.readableDidRead === true || stream.destroyed === true || progress() !== before;
}
