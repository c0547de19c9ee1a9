import { isThenable } from '../maybe-promise.js';
import { ignore } from '../promises.js';
import type { Call } from './call.js';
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
  /** Counts the runs that gave a promise or a plain value. */
  promisesSeen = 0;

  constructor(private readonly settings: RunnerSettings) {}

  readonly run = async (call: Call): Promise<unknown> => {
    call.signal.throwIfAborted();
    const context = new CallContext(call, this);
    let streaming: Promise<unknown> | undefined;
    try {
      const finish = () => this.finish(call);
      const result = await (this.settings.setsContext ? context.run(finish) : finish());
      streaming = call.request?.streaming(result);
      return result;
    } finally {
      if (streaming) call.abandon(streaming.finally(context.end));
      else context.end();
    }
  };

  private async finish(call: Call): Promise<unknown> {
    const given = call.receiver?.takeLeftover() ?? this.apply(call);
    const isPromise = isThenable(given);
    if (isPromise ? !('subscribe' in given) : !isStream(given)) this.promisesSeen++;
    // The caller may be about to get this very stream, so only a promise is awaited.
    const result = isPromise ? await given : given;
    if (!isStream(result)) return result;
    if (call.receiver) return call.receiver.receive(result, call);
    return (await pour(result, call, ignore)).last;
  }

  private apply(call: Call): unknown {
    const { original, signalIndex, isInnermost } = this.settings;
    if (!isInnermost) return original.apply(call.self, call.args);
    call.markRun();
    if (signalIndex === undefined) return original.apply(call.self, call.args);
    const args = [...call.args];
    args[signalIndex] = call.observe();
    return original.apply(call.self, args);
  }
}
