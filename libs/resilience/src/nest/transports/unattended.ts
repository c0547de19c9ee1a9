// Methods that are called for an event, a schedule or a job, so that nobody can be told of a refusal.
import type { Type } from '@nestjs/common';
import { Background, longestJobWaitMs, type Origin } from '../../core/calls/background.js';
import { detachedContext } from '../../core/calls/context.js';
import type { Method } from '../../core/calls/method-runner.js';
import { standInFor } from '../../core/calls/pipeline.js';
import type { Environment } from '../../core/environment.js';
import type { ResilienceError } from '../../core/errors.js';
import { loadPeer } from '../../core/optional-peer.js';
import type { Unattended } from '../../core/policy.js';
import { methodsOf } from '../decorators/class-methods.js';
import { sitesAt, withMetadataOf } from '../decorators/method-site.js';
import type { SagaBus } from '../internals/container.js';
import { isBullProcessor, originOf } from '../internals/handlers.js';
import { transportsOf } from '../internals/metadata.js';

const PASSES_ORIGIN = 'nestjs-breakwater:passes-origin';

interface Candidate {
  readonly owner: Type<object>;
  readonly key: string;
  readonly method: Method;
}

interface BullJob {
  readonly token: string;
  readonly opts: { readonly attempts?: number };
  readonly attemptsMade: number;
  moveToDelayed(timestamp: number, token: string): Promise<void>;
}

export function unattendedOf(
  { owner, key, method }: Candidate,
  environment: Environment,
): Unattended | undefined {
  const origin = originOf(owner, key, method);
  if (!origin) return undefined;
  return {
    origin,
    begin: beginner({ owner, key, method }, origin),
    handBack: (refusal, { args, hasRun }) => {
      if (isBullProcessor(owner, key)) return delayJob(refusal, hasRun ? undefined : jobIn(args));
      // A broker's event is dealt with by its transport.
      if (transportsOf(method).length === 0)
        reportLost(`${owner.name}.${key}`, refusal, environment);
      throw refusal;
    },
  };
}

export function reportLost(place: string, refusal: ResilienceError, { events }: Environment): void {
  const message = `An event or scheduled run was lost: ${refusal.code} from ${refusal.policy}`;
  events.failed(place, new Error(message, { cause: refusal }));
}

/** Lets the providers that a class's undecorated listeners call know that they must wait. */
export function passOriginOn(owner: Type<object>): void {
  for (const { holder, key, method } of methodsOf(owner.prototype as object)) {
    const origin = originOf(owner, key, method);
    // A protected method passes it on itself, and for a handler the interceptor does.
    if (!origin || sitesAt(holder, key).length > 0 || transportsOf(method).length > 0) continue;
    if (Reflect.hasMetadata(PASSES_ORIGIN, method)) continue;
    const value = withOrigin({ owner, key, method }, origin);
    Reflect.defineMetadata(PASSES_ORIGIN, true, value);
    Object.defineProperty(owner.prototype, key, { value, writable: true, configurable: true });
  }
}

/** A saga's command answers an event, though its handler may have callers that wait too. */
export function passOriginToCommands(bus: SagaBus): void {
  const { commandBus } = bus;
  bus.commandBus = {
    execute: (...args) =>
      detachedContext(new Background('event')).runToEnd(() => commandBus.execute(...args)),
  };
}

function withOrigin(candidate: Candidate, origin: Origin): Method {
  const { method } = candidate;
  const begin = beginner(candidate, origin);
  const standIn = standInFor(method, (self, args) =>
    detachedContext(begin({ self, args, hasRun: true })).runToEnd(() => method.apply(self, args)),
  );
  return withMetadataOf(method, standIn);
}

/** Gives each run of a method its patience. */
function beginner({ owner, key }: Candidate, origin: Origin): Unattended['begin'] {
  const isProcessor = isBullProcessor(owner, key);
  const lastTicks = new WeakMap<object, Background>();
  return (call) => {
    const job = isProcessor ? jobIn(call.args) : undefined;
    const hasAttemptsLeft = !!job && job.attemptsMade + 1 < (job.opts.attempts ?? 1);
    const run = new Background(
      origin,
      job && (() => longestJobWaitMs(call.hasRun, hasAttemptsLeft)),
    );
    if (origin !== 'schedule') return run;
    // Ticks must not pile up through an outage, and then all run at once.
    lastTicks.get(call.self)?.patience.cancel();
    lastTicks.set(call.self, run);
    return run;
  };
}

/** With no token, it was not a worker that called. */
function jobIn([job]: unknown[]): BullJob | undefined {
  return (job as Partial<BullJob> | undefined)?.token ? (job as BullJob) : undefined;
}

/** Puts off a BullMQ job that has not begun, with no attempt spent. */
async function delayJob(refusal: ResilienceError, job: BullJob | undefined): Promise<never> {
  if (!job) throw refusal;
  const { DelayedError } = await loadPeer('bullmq', 'A processor');
  await job.moveToDelayed(Date.now() + refusal.retryAfterSeconds * 1000, job.token);
  throw new DelayedError();
}
