import { setImmediate } from 'node:timers';
import {
  currentContext,
  runInContext,
  type Call,
  type CallContext,
  type Invoke,
  type Receiver,
  type Stream,
} from './call.js';
import { WITHDRAWN } from './cancellation.js';
import { Answer, type Completion } from './completion.js';
import { isStream, isSubject, pour, standInForStream, type Open, type Sink } from './streams.js';

/** A protected method, from which calls can be made. */
export interface CallSource {
  /** Whether the method's body may have effects of its own, so that it must not run twice. */
  readonly runsOnce: boolean;
  create(self: object, args: unknown[], context: CallContext | undefined, to: Receiver): Call;
  start: Invoke;
  /** Hears what the method gave, as soon as it has. */
  gave(stream: Stream): void;
}

interface Offer {
  readonly stream: Stream;
  readonly call: Call;
}

/** The end of a call for a caller who reads it as a stream. */
export class Reading implements Receiver, Completion {
  hasOutput = false;
  /** The stream that was handed to a caller who awaited the call. */
  handedOver: Stream | undefined;
  private readonly call: Call;
  private readonly end = new Answer();
  private sink: Sink | undefined;
  /** Set while a stream that was handed over waits for its reader. */
  private accept: (() => void) | undefined;
  private streamEnd: { returned?: unknown } | undefined;
  private isOver = false;

  constructor(
    private readonly source: CallSource,
    self: object,
    args: unknown[],
    private readonly context: CallContext | undefined,
    private leftover?: Offer,
    begun?: Call,
  ) {
    this.call = begun ?? source.create(self, args, context, this);
  }

  open(sink: Sink): void {
    this.sink = sink;
    const ended = this.finish(sink);
    sink.opened(async () => {
      if (this.isOver) return;
      this.call.cancellation.cancel(new DOMException('The reader went away', 'AbortError'));
      await ended;
    });
    if (this.accept) this.accept();
    else this.source.start(this.call, this);
  }

  resolve(value: unknown): void {
    if (this.sink) this.end.resolve(value);
    else this.isOver = true;
  }

  reject(error: unknown): void {
    if (this.sink) this.end.reject(error);
    else this.isOver = true;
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

  /** The call waits for a reader until the end of this turn. A later one starts it again. */
  private handOver(offer: Offer): Promise<unknown> {
    const { stream, call } = offer;
    const { source } = this;
    let isFirst = true;
    const open: Open = (sink) => {
      const leftover = isFirst || source.runsOnce || isSubject(stream) ? offer : undefined;
      isFirst = false;
      if (this.accept && !this.isOver) this.open(sink);
      else new Reading(source, this.call.self, this.call.args, this.context, leftover).open(sink);
    };
    this.handedOver = standInForStream(stream, open);
    source.gave(stream);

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

  private async finish(sink: Sink): Promise<void> {
    const { call } = this;
    try {
      const result = await this.end.toPromise();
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
