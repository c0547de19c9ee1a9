import { Call, type CallRequest, type Next } from '../../../core/calls/call.js';
import { Deadline } from '../../../core/calls/deadline.js';
import type { CallerContext } from '../../../core/calls/propagation.js';
import type { Cancellation } from '../../../core/cancellation.js';
import type { Environment } from '../../../core/environment.js';
import type { ResilienceError } from '../../../core/errors.js';
import { ORDER, usesOf, type ProtectedMethod, type Stage } from '../../../core/policy.js';
import { deferred } from '../../../core/promises.js';
import { backpressure } from '../../../jobs/backpressure.kind.js';
import { circuitBreaker } from '../../../policies/circuit-breaker/circuit-breaker.kind.js';

interface AdmittedRequest extends CallRequest {
  hangUp(): Cancellation;
  caller(): CallerContext | undefined;
  /** Fulfils when the response has been sent, or its client has gone. */
  over(): Promise<void>;
}

/** A slot that a request has asked for before its handler was called. */
class Reservation {
  /** Gives the call that the queue runs in the handler's place, and the way to the handler. */
  readonly granted = deferred<{ holder: Call; next: Next }>();
  /** The slot is kept until this settles. */
  readonly work = deferred<unknown>();
  /** The queue's own outcome, which may be a refusal or a timeout. */
  outcome: Promise<unknown> = Promise.resolve();

  constructor(readonly placeholder: Call) {}

  /** Runs the handler's call in the slot, as if it had come through the queue itself. */
  async use(call: Call): Promise<unknown> {
    const { holder, next } = await this.granted.promise;
    const run = call.fork();
    run.holds = holder.holds;
    run.timeLimits = [...run.timeLimits, ...holder.timeLimits];
    this.placeholder.follow(call);
    run.follow(holder);
    const keepSlotForAbandoned = (): void => {
      for (const work of run.abandoned ?? []) holder.abandon(work);
    };
    this.work.resolve(next(run).finally(keepSlotForAbandoned));
    return this.outcome;
  }
}

/**
 * Asks a route's circuit and queue before its handler is called, where that would be too late: by
 * then an upload has been read, and Nest has answered an event stream with 200.
 */
export class Precheck {
  private readonly reservations = new WeakMap<object, Reservation>();
  private queueStage: Stage | undefined;

  constructor(
    private readonly method: ProtectedMethod,
    private readonly isEventStream: boolean,
    private readonly environment: Environment,
  ) {}

  /** Whether a guard must call `reserve`. */
  get reserves(): boolean {
    return this.queueStage !== undefined;
  }

  /** Lets the queue of an event stream be entered ahead of the call. A job is no stream. */
  readonly adapt = (stage: Stage): Stage => {
    const isJob = usesOf(backpressure, this.method.uses).some(
      ({ policy, options }) => policy.settings.durable || policy.answersAccepted(options),
    );
    if (!this.isEventStream || stage.order !== ORDER.queue || isJob) return stage;
    this.queueStage = stage;
    const reservationOf = ({ request }: Call) => request && this.reservations.get(request);
    return {
      ...stage,
      attach: (next) => {
        stage.attach?.((holder) => {
          const reservation = reservationOf(holder);
          reservation?.granted.resolve({ holder, next });
          return reservation?.work.promise ?? next(holder);
        });
      },
      run: (call, next) => {
        const reservation = reservationOf(call);
        // An interceptor may call the handler again, which then queues like any call.
        if (call.request) this.reservations.delete(call.request);
        return reservation?.use(call) ?? stage.run(call, next);
      },
    };
  };

  /** The refusal that any call would get at present, which it counts. */
  refusal(): ResilienceError | undefined {
    const { method } = this;
    const [queue] = usesOf(backpressure, method.uses);
    const [circuit] = usesOf(circuitBreaker, method.uses);
    if (!circuit?.policy.isRefusing) return queue?.policy.refusalAhead(queue.options, method);
    const hasFallback =
      (circuit.options.fallback ?? circuit.policy.settings.fallback) !== undefined;
    // A job is stored, and waits for its circuit to close.
    const isStored = queue?.policy.answersAccepted(queue.options) === true;
    return hasFallback || isStored ? undefined : circuit.policy.refusalAhead();
  }

  /** Waits for the slot that the request's handler will run in, or rejects with the refusal. */
  async reserve(request: AdmittedRequest, deadlineMs: number): Promise<void> {
    const { method, queueStage } = this;
    const refusal = this.refusal();
    if (refusal) throw refusal;
    // A fallback needs no slot.
    const isOpen = usesOf(circuitBreaker, method.uses).some(({ policy }) => policy.isRefusing);
    if (!queueStage || isOpen) return;

    const call = new Call(request, []);
    call.request = request;
    const caller = request.caller();
    call.priority = method.priority ?? caller?.priority;
    call.trace = this.environment.tracer?.current();
    call.follow(request.hangUp());
    const reservation = new Reservation(call);
    this.reservations.set(request, reservation);
    // A pipe or an interceptor may answer, so that the handler is never called.
    void request.over().then(reservation.work.resolve);
    const wait: Next = (waiter) => queueStage.run(waiter, () => reservation.work.promise);
    const callerMs = caller?.isAdvisory ? undefined : caller?.leftMs;
    const budgetMs = Math.min(deadlineMs, callerMs ?? Infinity);
    const deadline =
      budgetMs < Infinity ? new Deadline(call, this.environment, budgetMs) : undefined;
    reservation.outcome = deadline?.run(wait) ?? wait(call);
    await Promise.race([reservation.granted.promise, reservation.outcome]);
    deadline?.lift();
  }
}
