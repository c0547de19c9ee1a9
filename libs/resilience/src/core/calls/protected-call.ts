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
import { completeWith, promised, type Completion } from './completion.js';
import { Invocation } from './invocation.js';
import type { MethodRunner } from './method-runner.js';
import { Reading, type CallSource } from './reading.js';
import { isSubject, toGenerator, toObservable, type Open } from './streams.js';
import { promiseOrStream, streamOrPromise } from './undecided.js';

/** `async` is for an async function, and `unknown` for a method that declares no return type. */
export type ReturnKind = 'async' | 'promise' | 'observable' | 'generator' | 'unknown';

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
export class ProtectedCall implements CallSource {
  readonly runsOnce: boolean;
  private hasGivenObservable = false;

  constructor(
    private readonly pipeline: Pipeline,
    private readonly environment: Environment,
  ) {
    this.runsOnce = pipeline.returns === 'async' || pipeline.returns === 'promise';
  }

  run(self: object, args: unknown[]): unknown {
    const context = currentContext();
    switch (this.pipeline.returns) {
      case 'async':
        // The promise of the async function that stands in for the method adopts it.
        return new Invocation(this, self, args, context).start();
      case 'promise':
        return new Invocation(this, self, args, context).start().toPromise();
      case 'observable':
        return toObservable(this.opener(self, args, context));
      case 'generator':
        return toGenerator(this.opener(self, args, context));
      case 'unknown':
        return this.runUndeclared(self, args, context);
    }
  }

  create(self: object, args: unknown[], madeIn: CallContext | undefined, to: Receiver): Call {
    const { pipeline, environment } = this;
    const context = madeIn ?? (this.runsOnce ? undefined : currentContext());
    const outer = context?.entry && context.entry === pipeline.continues ? context : undefined;
    const call = new Call(self, args, new Cancellation(outer?.cancellation), to, outer?.call);
    call.origin = pipeline.method.unattended?.origin ?? context?.origin;
    call.holds = context?.holds;
    call.request = outer?.request;
    call.trace = environment.tracer?.current();
    return call;
  }

  start(call: Call, done: Completion): void {
    const { invoke, method } = this.pipeline;
    const given = method.signalIndex === undefined ? undefined : call.args[method.signalIndex];
    const signal = given && given instanceof AbortSignal ? given : undefined;
    if (signal ?? call.trace ?? method.unattended) completeWith(done, this.watch(call, signal));
    else invoke(call, done);
  }

  gave(stream: Stream): void {
    // A Subject's members are there only if the method runs when it is called.
    if (isObservable(stream) && !isSubject(stream)) this.hasGivenObservable = true;
  }

  private async watch(call: Call, signal: AbortSignal | undefined): Promise<unknown> {
    const { invoke, method, isOutermost } = this.pipeline;
    const unfollow = signal && followSignal(signal, call.cancellation);
    try {
      return await promised(invoke, call);
    } catch (error) {
      if (error instanceof ResilienceError) call.trace?.refused(error);
      if (!method.unattended || !isOutermost || !isRefusal(error)) throw error;
      return await method.unattended.handBack(error, call);
    } finally {
      unfollow?.();
    }
  }

  private opener(self: object, args: unknown[], context: CallContext | undefined): Open {
    return (sink) => {
      new Reading(this, self, args, context).open(sink);
    };
  }

  private runUndeclared(self: object, args: unknown[], context: CallContext | undefined): unknown {
    const { runner, method } = this.pipeline;
    const start = () => new Invocation(this, self, args, context).start();
    const again = () => toObservable(this.opener(self, args, context));
    if (this.hasGivenObservable) {
      const onUnseenFailure = (error: unknown): void => {
        this.environment.events.failed(method.name, error);
      };
      return streamOrPromise(() => start().toPromise(), again(), onUnseenFailure);
    }
    const { promisesSeen } = runner;
    const invocation = start();
    if (runner.promisesSeen > promisesSeen) return invocation.toPromise();
    if (invocation.handedOver) return invocation.handedOver;
    const answer = invocation.toPromise();
    // An Observable that nobody subscribes to reports no error.
    if (promisesSeen === 0) answer.catch(() => undefined);
    return promiseOrStream(answer, again());
  }
}
