import { isThenable } from '../maybe-promise.js';
import { runInContext, type Call } from './call.js';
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

/** The innermost stage, which calls the method itself. It settles when the result has ended. */
export class MethodRunner {
  /** Counts the runs that gave a promise or a plain value. */
  promisesSeen = 0;

  constructor(private readonly settings: RunnerSettings) {}

  readonly invoke = (call: Call): Promise<unknown> => {
    if (call.cancellation.cancelled) return Promise.reject(call.cancellation.reason);
    if (!this.settings.setsContext) return this.run(call);
    call.entry = this;
    return runInContext(call, () => this.run(call));
  };

  private run(call: Call): Promise<unknown> {
    try {
      const result = call.receiver?.takeLeftover(call) ?? this.apply(call);
      if (!isThenable(result)) {
        if (!isStream(result)) this.promisesSeen++;
        return Promise.resolve(this.conclude(call, result));
      }
      if (!('subscribe' in result)) this.promisesSeen++;
      return Promise.resolve(result).then((value) => this.conclude(call, value));
    } catch (error) {
      return Promise.reject(error);
    }
  }

  private apply(call: Call): unknown {
    const { original, signalIndex, isInnermost } = this.settings;
    if (!isInnermost) return original.apply(call.self, call.args);
    call.markRun();
    if (signalIndex === undefined) return original.apply(call.self, call.args);
    const args = [...call.args];
    args[signalIndex] = call.cancellation.signal;
    return original.apply(call.self, args);
  }

  private conclude(call: Call, result: unknown): unknown {
    if (isStream(result)) {
      if (call.receiver) return call.receiver.receive(result, call);
      return pour(result, call, () => undefined).then(({ last }) => last);
    }
    const streaming = call.request?.streaming(result);
    if (streaming) call.abandon(streaming);
    return result;
  }
}
