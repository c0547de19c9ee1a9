import type { Environment } from '../environment.js';
import { isRefusal } from '../errors.js';
import type { ProtectedMethod } from '../policy.js';
import { ignore } from '../promises.js';
import { Call, type Next, type Stream } from './call.js';
import { currentContext } from './context.js';
import { runInside } from './nesting.js';
import { Reading, type CallSource } from './reading.js';
import { standInForStream, toGenerator, toObservable, type Open } from './streams.js';
import { promiseOrStream } from './undecided.js';

/** `async` is for an async function, and `unknown` for a method that declares no return type. */
export type ReturnKind = 'async' | 'promise' | 'observable' | 'generator' | 'unknown';

/** A method's policies, composed. */
export interface Pipeline {
  readonly method: ProtectedMethod;
  readonly returns: ReturnKind;
  readonly run: Next;
  /** The `entry` of a context that hands this call on: a route, or decorators further out. */
  readonly continues: object | undefined;
  /** Whether a refusal here has no caller to go to. */
  readonly isOutermost: boolean;
}

/** The outermost stage: turns a method's arguments into a call, and its outcome into a result. */
export class ProtectedCall {
  constructor(
    private readonly pipeline: Pipeline,
    private readonly environment: Environment,
  ) {}

  run(self: object, args: unknown[]): unknown {
    const source = this.sourceOf(self, args);
    switch (this.pipeline.returns) {
      case 'async':
      case 'promise':
        return new Reading(source).promise();
      case 'observable':
        return toObservable(opener(source));
      case 'generator':
        return toGenerator(opener(source));
      case 'unknown':
        return promiseOrStream(new Reading(source), toObservable(opener(source)));
    }
  }

  /** Protects a stream that the method has already given. Each reader makes a call. */
  adopt(self: object, args: unknown[], stream: Stream): Stream {
    return standInForStream(stream, opener(this.sourceOf(self, args), stream));
  }

  private sourceOf(self: object, args: unknown[]): CallSource {
    const { pipeline, environment } = this;
    const { method, returns, continues } = pipeline;
    const madeIn = currentContext();
    const parent = continues && madeIn?.entry === continues ? madeIn.call : undefined;
    // A stream may be read after the call that made it has ended.
    const around = (): Call | undefined => madeIn?.call ?? currentContext()?.call;
    const outer = parent || method.unattended ? ignore : around;
    return {
      clock: environment.clock,
      outer,
      runsOnce: returns === 'async' || returns === 'promise',
      create: (receiver) => new Call(self, args, receiver, parent),
      start: (call) => {
        // An event goes on whatever becomes of its emitter, but may need to borrow that one's slot.
        if (method.unattended) call.holds ??= around()?.holds;
        const { signalIndex } = method;
        const isTaken = signalIndex !== undefined;
        const signal = { isTaken, given: isTaken && args[signalIndex] };
        return runInside(outer(), call, this.start, signal, environment);
      },
    };
  }

  private readonly start = (call: Call): Promise<unknown> => {
    const { run, method, isOutermost } = this.pipeline;
    const { unattended } = method;
    call.background ??= unattended?.begin(call);
    call.priority = method.priority ?? call.priority;
    if (!unattended || !isOutermost) return run(call);
    return run(call).catch((error: unknown) => {
      if (!isRefusal(error)) throw error;
      return unattended.handBack(error, call);
    });
  };
}

function opener(source: CallSource, leftover?: Stream): Open {
  return (sink) => {
    new Reading(source, leftover).open(sink);
  };
}
