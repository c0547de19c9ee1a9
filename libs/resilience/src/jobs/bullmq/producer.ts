import type { Call } from '../../core/calls/call.js';
import { Cancellation } from '../../core/cancellation.js';
import { digest } from '../../core/digest.js';
import { OverloadedError, type ResilienceError, StoreUnavailableError } from '../../core/errors.js';
import type { ProtectedMethod } from '../../core/policy.js';
import { PRIORITIES } from '../../core/priority.js';
import { deferred, ignore } from '../../core/promises.js';
import type { Placement } from '../../policies/backpressure/queue.js';
import { RedisUnavailableError } from '../../redis/redis-unavailable.error.js';
import { loadClassTransformer } from '../class-transformer.js';
import type { JobTerms } from '../queue.js';
import type { QueueContext } from './bullmq-backend.js';
import { pack, packArguments, toText, type Payload } from './envelope.js';
import { jobBatcher, weightOf } from './job-batcher.js';
import { FULL, NOT_FAILED, RETRY, type JobTraits, type NewJob } from './job-store.js';

export interface JobRequest {
  readonly id: string;
  readonly method: ProtectedMethod;
  readonly call: Call;
  readonly placement: Placement;
  /** Set for an accepted job. */
  readonly terms?: JobTerms;
  /** The topic on which a caller awaits the result. */
  readonly replyTo?: string;
}

/** The id under which Redis has the job, which is empty for a retry that came too late. */
type Outcome = string | ResilienceError;

interface Offer extends NewJob {
  readonly isAwaited: boolean;
  readonly settle: (outcome: Outcome) => void;
}

const MOST_WAITING = 10_000;
const OFFER_EVERY_MS = 100;

/** Turns calls into jobs, or refuses them. */
export class Producer {
  private readonly batches = jobBatcher<Offer>(this.send.bind(this));
  /** For each tenant whose jobs wait here for room, when the last of them has had its turn. */
  private readonly lines = new Map<string, Promise<unknown>>();
  private waiting = 0;

  constructor(private readonly context: QueueContext) {}

  get busy(): boolean {
    return this.batches.busy || this.waiting > 0;
  }

  /** Resolves with the job's id once Redis has it. */
  async add(request: JobRequest): Promise<string> {
    // A job may come before the queue has started, and must still name its hidden fields.
    const loading = loadClassTransformer();
    if (loading) await loading;
    const traits = this.traitsOf(request);
    const payload = this.payloadOf(request, traits);
    const outcome = request.call.patient
      ? this.offerPatiently(request, payload, traits)
      : this.offer(request.id, payload, traits);
    return this.idOrRefusal(await outcome);
  }

  /** Adds a failed job anew, as one that nobody awaits. Gives `false` if it is no longer failed. */
  async retry(id: string, data: string): Promise<boolean> {
    const once = {
      maxWaitMs: undefined,
      awaited: undefined,
      patient: undefined,
      within: undefined,
    };
    const payload = JSON.stringify({ ...(Object(JSON.parse(data)) as Payload), ...once });
    return this.idOrRefusal(await this.offer(id, payload, undefined)) === id;
  }

  async close(): Promise<void> {
    await this.batches.flush();
    await Promise.all(this.lines.values());
  }

  private traitsOf({ method, call, placement, terms, replyTo }: JobRequest): JobTraits {
    const { fairBy, key, maxWaitMs, jobMaxWaitMs } = this.context.settings;
    return {
      name: method.name,
      rank: PRIORITIES.indexOf(placement.priority) + 1,
      // A tenant's key may be a secret.
      tenant: (key ?? fairBy) && digest(placement.key ?? placement.tenant),
      concurrency: placement.concurrency,
      delayMs: terms?.delayMs === 0 ? undefined : terms?.delayMs,
      maxWaitMs: replyTo && !call.patient ? maxWaitMs : jobMaxWaitMs,
      replyTo,
      owner: terms?.owner,
      idempotencyKey: terms?.idempotencyKey,
    };
  }

  private payloadOf({ method, call, replyTo }: JobRequest, traits: JobTraits): string {
    const { environment, backend, settings } = this.context;
    const { jobContext } = environment.settings;
    const { maxWaitMs, delayMs = 0 } = traits;
    const args = withoutSignal(call.args, method);
    const { v, json, seroval, hiddenAt, hidden } = packArguments(args, `${method.name}: arguments`);
    const awaited = replyTo ? true : undefined;
    const within =
      awaited &&
      call.holds &&
      [...backend.queues].filter(([, { identity }]) => call.holds?.find(identity, Object));
    return toText({
      v,
      json,
      seroval,
      maxWaitMs: maxWaitMs && maxWaitMs + delayMs,
      awaited,
      patient: call.patient && awaited,
      within: within?.map(([name]) => name),
      context: jobContext && pack(jobContext.capture(), 'jobContext.capture()', true),
      hiddenAt,
      hidden,
      tenant: settings.fairBy && traits.tenant,
      trace: environment.tracer?.capture(),
    });
  }

  /** With no traits, it is a retry. */
  private offer(id: string, payload: string, traits: JobTraits | undefined): Promise<Outcome> {
    const { phase, identity, store } = this.context;
    if (phase === 'closed') return Promise.resolve(this.overloaded('shutting_down'));
    if (!store.reachable) return Promise.resolve(new StoreUnavailableError(identity.publicName));
    const isAwaited = traits?.replyTo !== undefined;
    return new Promise((settle) => {
      const offer = {
        id,
        payload,
        traits: traits ? JSON.stringify(traits) : RETRY,
        isAwaited,
        settle,
      };
      this.batches.add(offer, weightOf(payload.length));
    });
  }

  /** Background work cannot be told of a refusal, so it waits for room, and for Redis. */
  private async offerPatiently(
    { id, call }: JobRequest,
    payload: string,
    traits: JobTraits,
  ): Promise<Outcome> {
    // A job that waited for room in its own queue would hold a slot that has to make that room.
    const waitsForRoom = !call.holds?.find(this.context.identity, Object);
    const mustWait = (outcome: Outcome): boolean =>
      outcome instanceof StoreUnavailableError ||
      (waitsForRoom && outcome instanceof OverloadedError && outcome.code === 'queue_full');
    const line = waitsForRoom ? (traits.tenant ?? '') : id;
    let outcome = this.lines.has(line) ? undefined : await this.offer(id, payload, traits);
    if (outcome !== undefined && !mustWait(outcome)) return outcome;
    if (this.waiting >= MOST_WAITING) return outcome ?? this.overloaded('queue_full');

    const giveUp = new Cancellation();
    const offerUntilTaken = async (): Promise<void> => {
      while (!giveUp.isCancelled) {
        outcome = await this.offer(id, payload, { ...traits, isResend: true });
        if (!mustWait(outcome)) return;
        const pause = deferred();
        this.context.store.redis.clock.setTimer(pause.resolve, OFFER_EVERY_MS, true);
        await giveUp.race(pause.promise);
      }
    };
    giveUp.follow(call);
    await call.background?.waitFor(
      this.inTurn(line, giveUp, offerUntilTaken),
      giveUp.cancel.bind(giveUp),
    );
    if (outcome !== undefined && !mustWait(outcome)) return outcome;
    if (!call.isCancelled) return outcome ?? this.offer(id, payload, traits);
    this.context.counts.add('cancelled');
    throw call.reason;
  }

  /** Runs `work` when those before it in its line have ended, or at once on giving up. */
  private async inTurn(
    line: string,
    giveUp: Cancellation,
    work: () => Promise<void>,
  ): Promise<void> {
    const before = this.lines.get(line);
    const turn = giveUp.race(before).then(work);
    const ended = Promise.all([before, turn]).then(() => {
      if (this.lines.get(line) === ended) this.lines.delete(line);
    }, ignore);
    this.lines.set(line, ended);
    this.waiting++;
    await turn;
    this.waiting--;
  }

  private async send(offers: Offer[]): Promise<void> {
    const { identity, store } = this.context;
    try {
      // A caller that awaits a job learns of its loss. One that is given an id does not.
      const admissions = await store.add(offers, !offers.every(({ isAwaited }) => isAwaited));
      offers.forEach(({ id, settle }, index) => {
        const admission = admissions[index];
        if (admission === FULL) settle(this.overloaded('queue_full'));
        else if (admission === NOT_FAILED) settle('');
        else settle(typeof admission === 'string' ? admission : id);
      });
    } catch (cause) {
      // Only a reply that names an outage proves that nothing was stored.
      const mayExist = !(cause instanceof RedisUnavailableError) || cause.mayHaveRun;
      for (const { id, settle } of offers) {
        const error = new StoreUnavailableError(
          identity.publicName,
          undefined,
          mayExist ? id : undefined,
        );
        settle(Object.assign(error, { cause }));
      }
    }
  }

  private overloaded(code: 'queue_full' | 'shutting_down'): ResilienceError {
    const { identity, store } = this.context;
    const retryAfterMs = code === 'queue_full' ? store.retryAfterMs : undefined;
    return new OverloadedError(code, identity.publicName, retryAfterMs);
  }

  private idOrRefusal(outcome: Outcome): string {
    if (typeof outcome === 'string') return outcome;
    const { counts, environment, identity } = this.context;
    counts.add('refused');
    environment.events.refused(identity.name, outcome.code);
    throw outcome;
  }
}

/** The worker gives the method a signal of its own. */
function withoutSignal(args: unknown[], { signalIndex }: ProtectedMethod): unknown[] {
  if (signalIndex === undefined || signalIndex >= args.length) return args;
  return signalIndex === args.length - 1 ? args.slice(0, -1) : args.with(signalIndex, undefined);
}
