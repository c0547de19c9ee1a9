import { Call, RESTART_AS_STREAM, type Invoke, type ValueSink } from '../../core/call.js';
import { Cancellation } from '../../core/cancellation.js';
import type { MethodSite } from '../decorators/method-site.js';
import { Exchange } from '../transports/http/exchange.js';
import type { CallerSignals } from '../../core/caller-signals.js';
import type { MethodRunner } from './method-runner.js';
import { lazyStream, promiseOrStream, streamOf } from './streams.js';

/** The outermost stage: turns a method's arguments into a call, and its outcome into a result. */
export class ProtectedCall {
  constructor(
    private readonly site: MethodSite,
    private readonly signalIndex: number | undefined,
    private readonly runner: MethodRunner,
    private readonly pipeline: Invoke,
    private readonly callerSignals: CallerSignals,
  ) {}

  run(self: object, args: unknown[]): unknown {
    const exchange = takeExchange(this.site, args);
    const { runner } = this;
    if (runner.returns === 'observable') return this.stream(self, args, exchange);
    const started = this.start(self, args, exchange);
    if (!runner.mayRestart) return started;

    const result = started.catch((error: unknown) => {
      if (error === RESTART_AS_STREAM) return this.stream(self, args, exchange);
      throw error;
    });
    // The method may have run by now, and shown what it returns.
    const { returns } = this.runner;
    if (returns === 'unknown') return promiseOrStream(result);
    return returns === 'observable' ? streamOf(result) : result;
  }

  private stream(self: object, args: unknown[], exchange: Exchange | undefined): unknown {
    return lazyStream((cancellation, sink) => this.start(self, args, exchange, cancellation, sink));
  }

  private start(
    self: object,
    args: unknown[],
    exchange: Exchange | undefined,
    unsubscription?: Cancellation,
    sink?: ValueSink,
  ): Promise<unknown> {
    const signal = this.signalIndex === undefined ? undefined : args[this.signalIndex];
    if (!exchange && !(signal instanceof AbortSignal)) {
      return this.pipeline(new Call(self, args, unsubscription, sink));
    }
    const cancellation = unsubscription ?? new Cancellation();
    const call = new Call(self, args, cancellation, sink);
    call.routeArgs = exchange?.args();
    if (exchange && !exchange.plan.answersAccepted) {
      exchange.cancellation().onCancel((reason) => {
        cancellation.cancel(reason);
      });
    }
    if (!(signal instanceof AbortSignal)) return this.pipeline(call);
    const unfollow = this.callerSignals.follow(signal, cancellation);
    return this.pipeline(call).finally(unfollow);
  }
}

/** Takes off the request that Nest passes after a route's own arguments. */
function takeExchange({ requestIndex }: MethodSite, args: unknown[]): Exchange | undefined {
  if (requestIndex !== args.length - 1) return undefined;
  const exchange = Exchange.of(args[requestIndex]);
  if (exchange) args.pop();
  return exchange;
}
