import { isObservable } from 'rxjs';
import type { Environment } from '../environment.js';
import { isRefusal, ResilienceError } from '../errors.js';
import type { ProtectedMethod } from '../policy.js';
import { ignore } from '../promises.js';
import { Call, type Next, type Stream } from './call.js';
import { currentContext, type CallContext } from './context.js';
import type { MethodRunner } from './method-runner.js';
import { Reading, type CallSource } from './reading.js';
import { followWeakly, onSharedAbort } from './signals.js';
import { isSubject, standInForStream, toGenerator, toObservable, type Open } from './streams.js';
import { promiseOrStream, streamOrPromise } from './undecided.js';

/** `async` is for an async function, and `unknown` for a method that declares no return type. */
export type ReturnKind = 'async' | 'promise' | 'observable' | 'generator' | 'unknown';

/** A method's policies, composed. */
export interface Pipeline {
  readonly method: ProtectedMethod;
  readonly returns: ReturnKind;
  readonly runner: MethodRunner;
  readonly run: Next;
  /** The `entry` of a context that hands this call on: a route, or decorators further out. */
  readonly continues: object | undefined;
  /** Whether a refusal here has no caller to go to. */
  readonly isOutermost: boolean;
}

/** Runs a call inside the one that made it, if any, and under the signal that its caller passed. */
export async function runInside(
  context: CallContext | undefined,
  call: Call,
  run: Next,
  signal: { readonly isTaken: boolean; readonly given?: unknown },
): Promise<unknown> {
  let leaveContext: (() => void) | undefined;
  if (context?.call) {
    call.inherit(context.call);
    const controller = signal.isTaken ? call.controller : new AbortController();
    if (!signal.isTaken) call.interruption = controller.signal;
    leaveContext = context.cancels(call, controller);
    if (leaveContext) call.deadline = context.call.deadline;
  }
  const given = signal.given instanceof AbortSignal ? signal.given : undefined;
  const stopListening = given && onSharedAbort(given, call.controller.abort.bind(call.controller));
  try {
    const result = await run(call);
    if (leaveContext && call.progress) call.progress.answered++;
    return result;
  } finally {
    leaveContext?.();
    stopListening?.();
    // What the method returned may still use its signal, as the body of a response does.
    if (given && call.handedOut) followWeakly(given, call.controller, call.handedOut);
  }
}

/** The outermost stage: turns a method's arguments into a call, and its outcome into a result. */
export class ProtectedCall {
  private hasGivenObservable = false;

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
        return this.runUndeclared(source);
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
    return {
      clock: environment.clock,
      runsOnce: returns === 'async' || returns === 'promise',
      create: (receiver) => new Call(self, args, receiver, parent),
      start: (call) => {
        // A stream may be read after the call that made it has ended.
        const context = madeIn?.call ? madeIn : currentContext();
        const outer = parent || method.unattended ? undefined : context;
        // An event goes on whatever becomes of its emitter, but may need to borrow that one's slot.
        if (method.unattended) call.holds ??= context?.call?.holds;
        const { signalIndex } = method;
        const isTaken = signalIndex !== undefined;
        return runInside(outer, call, this.start, { isTaken, given: isTaken && args[signalIndex] });
      },
      gave: (stream) => {
        // A Subject's members are there only if the method runs when it is called.
        if (isObservable(stream) && !isSubject(stream)) this.hasGivenObservable = true;
      },
    };
  }

  private readonly start = async (call: Call): Promise<unknown> => {
    const { run, method, isOutermost } = this.pipeline;
    call.origin = method.unattended?.origin ?? call.origin;
    call.priority = method.priority ?? call.priority;
    call.trace = this.environment.tracer?.current();
    try {
      return await run(call);
    } catch (error) {
      if (error instanceof ResilienceError) call.trace?.refused(error);
      if (!method.unattended || !isOutermost || !isRefusal(error)) throw error;
      return await method.unattended.handBack(error, call);
    }
  };

  private runUndeclared(source: CallSource): unknown {
    const { runner, method } = this.pipeline;
    const again = () => toObservable(opener(source));
    if (this.hasGivenObservable) {
      const onUnseenFailure = (error: unknown): void => {
        this.environment.events.failed(method.name, error);
      };
      return streamOrPromise(() => new Reading(source).promise(), again(), onUnseenFailure);
    }
    const { promisesSeen } = runner;
    const reading = new Reading(source);
    const answer = reading.promise();
    if (runner.promisesSeen > promisesSeen) return answer;
    if (reading.handedOver) return reading.handedOver;
    // An Observable that nobody subscribes to reports no error.
    if (promisesSeen === 0) answer.catch(ignore);
    return promiseOrStream(answer, again());
  }
}

function opener(source: CallSource, leftover?: Stream): Open {
  return (sink) => {
    new Reading(source, leftover).open(sink);
  };
}
