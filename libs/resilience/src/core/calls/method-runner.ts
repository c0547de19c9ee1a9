import { isThenable } from '../maybe-promise.js';
import { ignore } from '../promises.js';
import type { Call, Stream } from './call.js';
import { CallContext } from './context.js';
import { isStream, pour } from './streams.js';

export type Method = (this: object, ...args: unknown[]) => unknown;

export interface RunnerSettings {
  readonly original: Method;
  /** Where the method takes its signal. */
  readonly signalIndex: number | undefined;
  /** Whether it runs in its call's context, which before Node 24 slows every promise. */
  readonly setsContext: boolean;
  /** False when more of our decorators lie beyond another library's. */
  readonly isInnermost: boolean;
}

/** The innermost stage, which calls the method itself. The call ends when its result has. */
export class MethodRunner {
  constructor(private readonly settings: RunnerSettings) {}

  readonly run = async (call: Call): Promise<unknown> => {
    call.throwIfCancelled();
    const context = new CallContext(call, this);
    const inContext = <Result>(work: () => Result): Result =>
      this.settings.setsContext ? context.run(work) : work();
    let streaming: Promise<unknown> | undefined;
    try {
      const given = call.receiver?.takeLeftover() ?? inContext(() => this.apply(call));
      const isPromise = isThenable(given);
      const mayStream = isPromise ? 'subscribe' in given : isStream(given);
      if (call.receiver && !mayStream) call.receiver.gavePromise = true;
      // The caller may be about to get this very stream, so only a promise is awaited.
      const value = isPromise ? await given : given;
      const result = isStream(value) ? await inContext(() => read(value, call)) : value;
      streaming = call.request?.streaming(result);
      return result;
    } finally {
      if (streaming) call.abandon(streaming.finally(context.end));
      else context.end();
    }
  };

  private apply(call: Call): unknown {
    const { original, signalIndex, isInnermost } = this.settings;
    if (!isInnermost) return original.apply(call.self, call.args);
    call.markRun();
    if (signalIndex === undefined) return original.apply(call.self, call.args);
    const args = [...call.args];
    args[signalIndex] = call.handOutSignal();
    return original.apply(call.self, args);
  }
}

/** Gives a stream's last value, once it has ended. */
async function read(stream: Stream, call: Call): Promise<unknown> {
  return call.receiver?.receive(stream, call) ?? (await pour(stream, call, ignore)).last;
}
