import type { Call, CallContext, Receiver, Stream } from './call.js';
import { Answer } from './completion.js';
import { Reading, type CallSource } from './reading.js';

/** The end of a call for a caller who awaits it. A stream is handed over while the call goes on. */
export class Invocation extends Answer implements Receiver {
  private reading: Reading | undefined = undefined;
  private readonly call: Call;

  constructor(
    private readonly source: CallSource,
    self: object,
    args: unknown[],
    private readonly context: CallContext | undefined,
  ) {
    super();
    this.call = source.create(self, args, context, this);
  }

  get hasOutput(): boolean {
    return this.reading?.hasOutput === true;
  }

  get handedOver(): Stream | undefined {
    return this.reading?.handedOver;
  }

  start(): this {
    this.source.start(this.call, this);
    return this;
  }

  override resolve(value: unknown): void {
    super.resolve(value);
    this.reading?.resolve(value);
  }

  override reject(error: unknown): void {
    super.reject(error);
    this.reading?.reject(error);
  }

  receive(stream: Stream, call: Call): Promise<unknown> {
    const { self, args } = this.call;
    this.reading ??= new Reading(this.source, self, args, this.context, undefined, this.call);
    const ended = this.reading.receive(stream, call);
    if (this.handedOver) super.resolve(this.handedOver);
    return ended;
  }
}
