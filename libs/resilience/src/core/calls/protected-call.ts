import { isObservable } from 'rxjs';
import type { Environment } from '../environment.js';
import { isRefusal, ResilienceError } from '../errors.js';
import type { ProtectedMethod } from '../policy.js';
import {
  Call,
  currentContext,
  type CallContext,
  type Invoke,
  type Receiver,
  type Stream,
} from './call.js';
import { followSignal } from './caller-signals.js';
import { Cancellation } from './cancellation.js';
import { Invocation, type CallSource } from './invocation.js';
import type { MethodRunner } from './method-runner.js';
import { toGenerator, toObservable, type Open } from './streams.js';
import { promiseOrStream, streamOrPromise } from './undecided.js';

/** `unknown` is for a method that declares no return type. */
export type ReturnKind = 'promise' | 'observable' | 'generator' | 'unknown';

/** A method's policies, composed. */
export interface Pipeline {
  readonly method: ProtectedMethod;
  readonly returns: ReturnKind;
  readonly runner: MethodRunner;
  readonly invoke: Invoke;
  /** The `entry` of a context that hands this call on: a route, or decorators further out. */
  readonly continues: object | undefined;
  /** Whether a refusal here has no caller to go to. */
  readonly isOutermost: boolean;
}

/** The outermost stage: turns a method's arguments into a call, and its outcome into a result. */
export class ProtectedCall {
  hasGivenObservable = false;

  constructor(
    readonly pipeline: Pipeline,
    readonly environment: Environment,
  ) {}

  run(self: object, args: unknown[]): unknown {
    const use = new MethodUse(this, self, args);
    switch (this.pipeline.returns) {
      case 'promise':
        return new Invocation(use).answer();
      case 'observable':
        return toObservable(opener(use));
      case 'generator':
        return toGenerator(opener(use));
      case 'unknown':
        return this.runUndeclared(use);
    }
  }

  private runUndeclared(use: MethodUse): unknown {
    const { runner, method } = this.pipeline;
    if (this.hasGivenObservable) {
      const start = () => new Invocation(use).answer();
      return streamOrPromise(start, toObservable(opener(use)), (error) => {
        this.environment.events.failed(method.name, error);
      });
    }
    const { promisesSeen } = runner;
    const invocation = new Invocation(use);
    const answer = invocation.answer();
    if (runner.promisesSeen > promisesSeen) return answer;
    if (invocation.handedOver) return invocation.handedOver;
    // An Observable that nobody subscribes to reports no error.
    if (promisesSeen === 0) answer.catch(() => undefined);
    return promiseOrStream(answer, toObservable(opener(use)));
  }
}

function opener(use: CallSource): Open {
  return (sink) => {
    new Invocation(use).open(sink);
  };
}

class MethodUse implements CallSource {
  private readonly context: CallContext | undefined = currentContext();

  constructor(
    private readonly target: ProtectedCall,
    private readonly self: object,
    private readonly args: unknown[],
  ) {}

  get runsOnce(): boolean {
    return this.target.pipeline.returns === 'promise';
  }

  create(receiver: Receiver): Call {
    const { pipeline, environment } = this.target;
    const context = this.context ?? (this.runsOnce ? undefined : currentContext());
    const outer = context?.entry && context.entry === pipeline.continues ? context : undefined;
    const cancellation = new Cancellation(outer?.cancellation);
    const call = new Call(this.self, this.args, cancellation, receiver, outer?.call);
    call.origin = pipeline.method.unattended?.origin ?? context?.origin;
    call.holds = context?.holds;
    call.request = outer?.request;
    call.trace = environment.tracer?.current();
    return call;
  }

  run(call: Call): Promise<unknown> {
    const { invoke, method, isOutermost } = this.target.pipeline;
    const { signalIndex, unattended } = method;
    const signal = signalIndex === undefined ? undefined : call.args[signalIndex];
    const unfollow = signal instanceof AbortSignal && followSignal(signal, call.cancellation);
    let result = invoke(call);
    if (unfollow) void result.then(unfollow, unfollow);
    if (call.trace) {
      result.catch(
        (error: unknown) => error instanceof ResilienceError && call.trace?.refused(error),
      );
    }
    if (unattended && isOutermost) {
      result = result.catch((error: unknown) => {
        if (isRefusal(error)) return unattended.handBack(error, call);
        throw error;
      });
    }
    return result;
  }

  gave(stream: Stream): void {
    if (isObservable(stream)) this.target.hasGivenObservable = true;
  }
}
