import { isThenable } from '../maybe-promise.js';
import { CallScope, runInContext, type Call, type Stream } from './call.js';
import { completeWith, type Completion } from './completion.js';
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

  readonly invoke = (call: Call, done: Completion): void => {
    if (call.cancellation.cancelled) {
      done.reject(call.cancellation.reason);
      return;
    }
    const scope = new CallScope(call, this);
    const fail = (error: unknown): void => {
      scope.end();
      done.reject(error);
    };
    const conclude = (result: unknown): void => {
      try {
        if (followResult(result, call, scope, done)) return;
      } catch (error) {
        fail(error);
        return;
      }
      done.resolve(result);
    };
    const run = (): void => {
      const result = call.receiver?.takeLeftover?.(call) ?? this.apply(call);
      const isPromise = isThenable(result);
      // The caller may be about to get this very stream, so it cannot wait for a tick.
      if (!isPromise && isStream(result)) followResult(result, call, scope, done);
      else {
        if (!isPromise || !('subscribe' in result)) this.promisesSeen++;
        Promise.resolve(result).then(conclude, fail);
      }
    };
    try {
      if (this.settings.setsContext) runInContext(scope, run);
      else run();
    } catch (error) {
      fail(error);
    }
  };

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

/** Ends the scope when the result has ended. Returns true if the call, too, ends only then. */
function followResult(result: unknown, call: Call, scope: CallScope, done: Completion): boolean {
  if (isStream(result)) {
    const ended = call.receiver?.receive(result, call) ?? lastValueOf(result, call);
    completeWith(done, ended.finally(scope.end.bind(scope)));
    return true;
  }
  const streaming = call.request?.streaming(result);
  if (streaming) call.abandon(streaming.finally(scope.end.bind(scope)));
  else scope.end();
  return false;
}

async function lastValueOf(stream: Stream, call: Call): Promise<unknown> {
  return (await pour(stream, call, () => undefined)).last;
}
