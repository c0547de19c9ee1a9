import { isThenable } from '../maybe-promise.js';
import { CallScope, runInContext, type Call, type Stream } from './call.js';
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
    const scope = new CallScope(call, this);
    if (!this.settings.setsContext) return this.run(call, scope);
    return runInContext(scope, () => this.run(call, scope));
  };

  private run(call: Call, scope: CallScope): Promise<unknown> {
    const fail = (error: unknown): never => {
      scope.end();
      throw error;
    };
    try {
      const result = call.receiver?.takeLeftover(call) ?? this.apply(call);
      if (!isThenable(result)) {
        if (!isStream(result)) this.promisesSeen++;
        return Promise.resolve(conclude(call, scope, result));
      }
      if (!('subscribe' in result)) this.promisesSeen++;
      return Promise.resolve(result).then((value) => conclude(call, scope, value), fail);
    } catch (error) {
      scope.end();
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
}

function conclude(call: Call, scope: CallScope, result: unknown): unknown {
  if (isStream(result)) {
    const ended = call.receiver?.receive(result, call) ?? lastValueOf(result, call);
    return ended.finally(scope.end.bind(scope));
  }
  const streaming = call.request?.streaming(result);
  if (streaming) call.abandon(streaming.finally(scope.end.bind(scope)));
  else scope.end();
  return result;
}

async function lastValueOf(stream: Stream, call: Call): Promise<unknown> {
  return (await pour(stream, call, () => undefined)).last;
}
