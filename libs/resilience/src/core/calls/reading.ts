import { isObservable } from 'rxjs';
import type { Clock } from '../clock.js';
import { deferred, ignore } from '../promises.js';
import type { Call, Receiver, Stream } from './call.js';
import { currentContext, runInContext } from './context.js';
import { isStream, isSubject, pour, standInForStream, type Sink } from './streams.js';

/** How long a stream that its method has given keeps its slot while nobody reads it. */
const UNREAD_FOR_MS = 10_000;

/** A method with its arguments, from which each reader makes a call. */
export interface CallSource {
  readonly clock: Clock;
  /** Whether the method's body may have effects of its own, so that it must not run twice. */
  readonly runsOnce: boolean;
  create(receiver: Receiver): Call;
  start(call: Call): Promise<unknown>;
  /** The call inside which it is made or read. */
  outer(): Call | undefined;
}

/** The caller's end of one call, whether the caller awaits it or reads it as a stream. */
export class Reading implements Receiver {
  hasOutput = false;
  gavePromise = false;
  /** The stream that was handed to a caller who awaited the call. */
  handedOver: Stream | undefined;
  private readonly call: Call;
  private ended: Promise<unknown> | undefined;
  private answer: ((stream: Stream) => void) | undefined;
  private sink: Sink | undefined;
  /** Set while a stream that was handed over waits for its reader. */
  private accept: ((sink: Sink) => void) | undefined;
  private streamEnd: { returned?: unknown } | undefined;

  constructor(
    private readonly source: CallSource,
    private leftover?: Stream,
  ) {
    this.call = source.create(this);
  }

  get isGenerator(): boolean {
    return this.sink?.isGenerator === true;
  }

  /** Starts the call for a caller who awaits it. A stream is handed over while the call goes on. */
  promise(): Promise<unknown> {
    return new Promise((resolve, reject) => {
      this.answer = resolve;
      this.ended = this.source.start(this.call);
      this.ended.then(resolve, reject);
    });
  }

  /** Starts the call for a reader, or lets one read the stream that was handed over. */
  open(sink: Sink): void {
    const { call } = this;
    const finished = deferred();
    let isOver = false;
    this.sink = sink;
    sink.opened(async () => {
      if (isOver) return;
      call.cancel(new DOMException('The reader went away', 'AbortError'));
      await finished.promise;
    });
    const stopFollowing = this.isGenerator ? followRelay(call, this.source.outer()) : ignore;
    this.accept?.(sink);
    this.read(this.ended ?? this.source.start(call), sink)
      .finally(() => {
        isOver = true;
        stopFollowing();
      })
      .then(sink.complete, sink.error)
      .then(finished.resolve, finished.reject);
  }

  takeLeftover(): Stream | undefined {
    const { leftover } = this;
    this.leftover = undefined;
    return leftover;
  }

  async receive(stream: Stream, call: Call): Promise<unknown> {
    try {
      // An attempt that has timed out must not answer in place of the next one.
      call.throwIfCancelled();
      return await (this.sink
        ? this.deliver(stream, call, this.sink)
        : this.handOver(stream, call));
    } catch (error) {
      if (!isObservable(stream)) await stream.return(undefined).catch(ignore);
      throw error;
    }
  }

  /** The method has run, so its call goes on until the stream has been read, or is given up. */
  private handOver(stream: Stream, call: Call): Promise<unknown> {
    const { source } = this;
    this.handedOver = standInForStream(stream, (sink) => {
      // A generator has one reader, but each further subscriber makes a call of its own.
      const leftover = source.runsOnce || isSubject(stream) ? stream : undefined;
      (this.accept || !isObservable(stream) ? this : new Reading(source, leftover)).open(sink);
    });
    this.answer?.(this.handedOver);
    call.markWatched();
    call.pause();

    return new Promise((resolve, reject) => {
      const context = currentContext();
      const timer = source.clock.setTimer(() => {
        const cause = `Nobody read the stream within ${UNREAD_FOR_MS / 1000} s, so it was closed`;
        this.call.cancel(new DOMException(cause, 'AbortError'));
      }, UNREAD_FOR_MS);
      const stopWaiting = (): void => {
        this.accept = undefined;
        timer.cancel();
      };
      const stopListening = call.onCancel((reason) => {
        stopWaiting();
        reject(reason);
      });
      this.accept = (sink) => {
        stopWaiting();
        stopListening();
        resolve(runInContext(context, () => this.deliver(stream, call, sink, true)));
      };
    });
  }

  private async deliver(stream: Stream, call: Call, sink: Sink, isPaused = false) {
    const next: Sink['next'] = (value) => {
      this.hasOutput = true;
      return sink.next(value);
    };
    const end = await pour(stream, call, next, isPaused);
    if (!call.isCancelled) this.streamEnd = end;
    return end.last;
  }

  /** Gives what a generator returned. */
  private async read(ended: Promise<unknown>, sink: Sink): Promise<unknown> {
    const result = await ended;
    // Any other result is a fallback's, a job's, or that of a run that gave no stream.
    if (!this.streamEnd && !this.hasOutput) {
      if (isStream(result)) await this.deliver(result, this.call, sink);
      else void sink.next(result);
    }
    // Part of a stream must not pass for all of it.
    if (!this.streamEnd) this.call.throwIfCancelled();
    return this.streamEnd?.returned;
  }
}

/**
 * A call that passes a generator's values on is stuck in `next()` when its own reader leaves. One
 * that only collects them may be doing so for other requests too, so there it goes on.
 */
function followRelay(call: Call, reader: Call | undefined): () => void {
  if (!reader || reader.isCancelled) return ignore;
  return reader.onCancel((reason) => {
    if (reader.receiver?.isGenerator || reader.request?.hasResponded) call.cancel(reason);
  });
}
