import { setImmediate } from 'node:timers';
import { isObservable } from 'rxjs';
import { currentContext, runInContext, type Call, type Receiver, type Stream } from './call.js';
import { WITHDRAWN } from './cancellation.js';
import { isStream, pour, toGenerator, toObservable, type Open, type Sink } from './streams.js';

/** One use of a protected method, from which calls can be made. */
export interface CallSource {
  /** Whether the method's body may have effects of its own, so that it must not run twice. */
  readonly runsOnce: boolean;
  create(receiver: Receiver): Call;
  run(call: Call): Promise<unknown>;
  /** Hears what the method gave, as soon as it has. */
  gave(stream: Stream): void;
}

interface Offer {
  readonly stream: Stream;
  readonly call: Call;
}

/**
 * The caller's end of one call. Policies see only that the call starts and later ends; this gives
 * its outcome the form that the caller expects.
 */
export class Invocation implements Receiver {
  hasOutput = false;
  /** The stream that was handed to a caller who awaited the call. */
  handedOver: Stream | undefined = undefined;
  private readonly call: Call;
  private sink: Sink | undefined = undefined;
  private resolve: ((value: unknown) => void) | undefined = undefined;
  /** Set while a stream that was handed over waits for its reader. */
  private accept: (() => void) | undefined = undefined;
  private ended: Promise<unknown> | undefined = undefined;
  private streamEnd: { returned?: unknown } | undefined = undefined;
  private isOver = false;

  constructor(
    private readonly source: CallSource,
    private leftover?: Offer,
  ) {
    this.call = source.create(this);
  }

  /** Runs the call for a caller who awaits it. A stream is handed over while the call goes on. */
  answer(): Promise<unknown> {
    return new Promise((resolve, reject) => {
      this.resolve = resolve;
      this.start(reject);
    });
  }

  /** Runs the call for a caller who reads it as a stream. */
  open(sink: Sink): void {
    this.sink = sink;
    sink.opened(async () => {
      if (this.isOver) return;
      this.call.cancellation.cancel(new DOMException('The reader went away', 'AbortError'));
      await this.ended;
    });
    if (this.accept) this.accept();
    else this.start();
  }

  receive(stream: Stream, call: Call): Promise<unknown> {
    // An attempt that has timed out must not answer in place of the next one.
    if (call.cancellation.cancelled) return Promise.reject(call.cancellation.reason);
    if (!this.sink) return this.handOver({ stream, call });
    return this.deliver(stream, call, this.sink);
  }

  takeLeftover(call: Call): Stream | undefined {
    const { leftover } = this;
    if (!leftover) return undefined;
    this.leftover = undefined;
    // The stream was made with the signal of the earlier call.
    call.cancellation.onCancel(leftover.call.cancellation);
    return leftover.stream;
  }

  private start(reject?: (error: unknown) => void): void {
    this.ended = this.source.run(this.call).then(
      (result) => {
        if (this.sink) return this.finish(this.sink, result);
        this.isOver = true;
        this.resolve?.(result);
        return undefined;
      },
      (error: unknown) => {
        this.isOver = true;
        if (this.sink) this.sink.error(error);
        else reject?.(error);
      },
    );
  }

  /** The call waits for a reader until the end of this turn. A later one starts it again. */
  private handOver(offer: Offer): Promise<unknown> {
    const { stream, call } = offer;
    let isFirst = true;
    const open: Open = (sink) => {
      const leftover = isFirst || this.source.runsOnce ? offer : undefined;
      isFirst = false;
      (this.accept && !this.isOver ? this : new Invocation(this.source, leftover)).open(sink);
    };
    this.handedOver = isObservable(stream) ? toObservable(open) : toGenerator(open);
    this.source.gave(stream);
    this.resolve?.(this.handedOver);

    return new Promise((resolve, reject) => {
      const context = currentContext();
      const deliver = () => this.receive(stream, call);
      this.accept = () => {
        this.accept = undefined;
        resolve(context ? runInContext(context, deliver) : deliver());
      };
      setImmediate(() => {
        if (!this.accept) return;
        this.accept = undefined;
        if (!this.call.cancellation.cancelled) this.call.cancellation.cancel(WITHDRAWN);
        reject(call.cancellation.reason);
      });
    });
  }

  private async deliver(stream: Stream, call: Call, sink: Sink): Promise<unknown> {
    const end = await pour(stream, call, (value) => {
      this.hasOutput = true;
      return sink.next(value);
    });
    if (!call.cancellation.cancelled) this.streamEnd = end;
    return end.last;
  }

  private async finish(sink: Sink, result: unknown): Promise<void> {
    const { call } = this;
    try {
      // Any other result is a fallback's, a job's, or that of a run that gave no stream.
      if (!this.streamEnd && !this.hasOutput) {
        if (isStream(result)) await this.deliver(result, call, sink);
        else void sink.next(result);
      }
      // Part of a stream must not pass for all of it.
      if (!this.streamEnd && call.cancellation.cancelled) throw call.cancellation.reason;
      this.isOver = true;
      sink.complete(this.streamEnd?.returned);
    } catch (error) {
      this.isOver = true;
      sink.error(error);
    }
  }
}
