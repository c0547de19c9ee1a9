import { isObservable, Observable, takeUntil } from 'rxjs';
import { ignore } from '../promises.js';
import type { Call, Stream } from './call.js';
import { currentContext, runInContext } from './context.js';

/** How a reader goes on with a generator: with `next` or with `throw`. */
type Resume = (generator: AsyncGenerator) => Promise<IteratorResult<unknown>>;

/** The reading end of a stream. */
export interface Sink {
  readonly isGenerator?: true;
  /** Comes before any value, with the function by which the reader leaves and awaits the end. */
  opened(leave: () => Promise<unknown>): void;
  /** A generator is held back until a promise from here fulfils. */
  next(value: unknown): Promise<Resume> | undefined;
  readonly complete: (returned: unknown) => void;
  readonly error: (error: unknown) => void;
}

/** Starts a stream. */
export type Open = (sink: Sink) => void;

export interface StreamEnd {
  readonly last: unknown;
  /** What a generator returned. */
  readonly returned?: unknown;
}

const pull: Resume = (generator) => generator.next();

/** Other async iterables have members of their own, which a stand-in would lose. */
export function isStream(value: unknown): value is Stream {
  if (typeof value !== 'object' || value === null) return false;
  try {
    return isObservable(value) || Reflect.get(value, Symbol.toStringTag) === 'AsyncGenerator';
  } catch {
    // A strict proxy, such as some configuration objects, throws for a key that it lacks.
    return false;
  }
}

/** A stream that its caller may also write to, as to a socket. */
export function isSubject(stream: Stream): boolean {
  return isObservable(stream) && 'next' in stream;
}

/** A stream of the same kind as `stream`, whose readers go through `open`. */
export function standInForStream(stream: Stream, open: Open): Stream {
  if (!isObservable(stream)) return toGenerator(open);
  const observable = toObservable(open);
  if (!isSubject(stream)) return observable;
  const subscribe = observable.subscribe.bind(observable);
  return new Proxy(stream, {
    get: (subject, key): unknown => (key === 'subscribe' ? subscribe : Reflect.get(subject, key)),
  });
}

/** Reads a stream until it ends or the call is cancelled, which is a failure only before any value. */
export function pour(
  stream: Stream,
  call: Call,
  next: Sink['next'],
  isPaused = false,
): Promise<StreamEnd> {
  call.markWatched();
  if (!isObservable(stream)) return pourGenerator(stream, call, next, isPaused);
  // An Observable cannot be held back, and its subscriber may count on hearing from it at once.
  if (isPaused) call.resume().catch(ignore);
  return pourObservable(stream, call, next);
}

function pourObservable(source: Observable<unknown>, call: Call, next: Sink['next']) {
  const cancelled = new Observable((subscriber) => call.onCancel(subscriber.next.bind(subscriber)));
  return new Promise<StreamEnd>((resolve, reject) => {
    let end: StreamEnd | undefined;
    source.pipe(takeUntil(cancelled)).subscribe({
      next: (last) => {
        end = { last };
        call.gave(last);
        void next(last);
      },
      error: reject,
      complete: () => {
        if (call.isCancelled && !end) reject(call.reason);
        else resolve(end ?? { last: undefined });
      },
    });
  });
}

async function pourGenerator(
  source: AsyncGenerator,
  call: Call,
  next: Sink['next'],
  isPaused: boolean,
): Promise<StreamEnd> {
  const isCancelled = (): boolean => call.isCancelled;
  let end: StreamEnd | undefined;
  let resume = pull;
  if (isPaused) await call.race(call.resume());
  while (!isCancelled()) {
    const step = await resume(source);
    if (step.done) return { last: end?.last, returned: step.value as unknown };
    if (isCancelled()) break;
    end = { last: step.value };
    call.pause();
    call.gave(step.value);
    resume = (await call.race(next(step.value))) ?? pull;
    if (!isCancelled()) await call.race(call.resume());
  }
  await source.return(undefined);
  if (end) return end;
  throw call.reason;
}

/** Each subscription opens the stream, and unsubscribing leaves it. */
export function toObservable(open: Open): Observable<unknown> {
  return new Observable((subscriber) => {
    // The subscriber is not inside the call, though it is told from there.
    const context = currentContext();
    open({
      opened: (leave) => {
        subscriber.add(() => void leave());
      },
      next: (value) => {
        runInContext(context, () => {
          subscriber.next(value);
        });
        return undefined;
      },
      complete: () => {
        subscriber.complete();
      },
      error: (error) => {
        if (!subscriber.closed) subscriber.error(error);
      },
    });
  });
}

type Step = { value: unknown; resume?: (resume: Resume) => void } | { error: unknown };

interface Reader {
  leave?: () => Promise<unknown>;
}

/** A reader that drops a generator half read would otherwise hold its slot for good. */
const droppedGenerators = new FinalizationRegistry<Reader>(({ leave }) => void leave?.());

/** The first `next()` opens the stream, and `return()` leaves it. */
export function toGenerator(open: Open): AsyncGenerator {
  const reader: Reader = {};
  const generator = read(open, reader);
  droppedGenerators.register(generator, reader);
  return generator;
}

async function* read(open: Open, reader: Reader): AsyncGenerator {
  const steps: Step[] = [];
  let wake: (() => void) | undefined;
  const push = (step: Step): void => {
    steps.push(step);
    wake?.();
  };
  open({
    isGenerator: true,
    opened: (leave) => (reader.leave = leave),
    next: (value) =>
      new Promise((resume) => {
        push({ value, resume });
      }),
    complete: (value) => {
      push({ value });
    },
    error: (error) => {
      push({ error });
    },
  });
  try {
    for (;;) {
      const step = steps.shift();
      if (!step) await new Promise<void>((resolve) => (wake = resolve));
      else if ('error' in step) throw step.error;
      else if (!step.resume) return step.value;
      else {
        try {
          const sent: unknown = yield step.value;
          step.resume((generator) => generator.next(sent));
        } catch (thrown) {
          step.resume((generator) => generator.throw(thrown));
        }
      }
    }
  } finally {
    await stopReading(reader, steps);
  }
}

/** What the generator throws as it cleans up reaches the reader, as it would unprotected. */
async function stopReading({ leave }: Reader, steps: Step[]): Promise<void> {
  steps.length = 0;
  await leave?.();
  for (const step of steps) {
    if ('error' in step && (Object(step.error) as Error).name !== 'AbortError') throw step.error;
  }
}
