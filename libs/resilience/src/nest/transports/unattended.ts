// Methods that are called for an event, a schedule or a job, so that nobody can be told of a refusal.
import type { Type } from '@nestjs/common';
import type { Origin } from '../../core/calls/call.js';
import { detachedContext } from '../../core/calls/context.js';
import type { Method } from '../../core/calls/method-runner.js';
import { standInFor } from '../../core/calls/pipeline.js';
import type { Environment } from '../../core/environment.js';
import { isRefusal, type ResilienceError } from '../../core/errors.js';
import { loadPeer } from '../../core/optional-peer.js';
import type { Unattended } from '../../core/policy.js';
import { methodsOf } from '../decorators/class-methods.js';
import { sitesAt, withMetadataOf } from '../decorators/method-site.js';
import type { SagaBus } from '../internals/container.js';
import { isBullProcessor, originOf } from '../internals/handlers.js';
import { transportsOf } from '../internals/metadata.js';

/** A job that is refused after it began repeats its first steps, so not for ever. */
const MOST_RESTARTS = 10;
const PASSES_ORIGIN = 'nestjs-breakwater:passes-origin';

interface Candidate {
  readonly owner: Type<object>;
  readonly key: string;
  readonly method: Method;
}

interface BullJob {
  readonly token?: string;
  readonly attemptsStarted: number;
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
    handBack: (refusal, { args, hasRun }) => {
      if (isBullProcessor(owner, key)) return delayJob(refusal, args, hasRun);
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
      detachedContext({ origin: 'event' }).runToEnd(() => commandBus.execute(...args)),
  };
}

function withOrigin({ owner, key, method }: Candidate, origin: Origin): Method {
  const isProcessor = isBullProcessor(owner, key);
  const standIn = standInFor(method, (self, args) => {
    const result = detachedContext({ origin }).runToEnd(() => method.apply(self, args));
    if (!isProcessor) return result;
    return Promise.resolve(result).catch((error: unknown) => {
      if (isRefusal(error)) return delayJob(error, args, true);
      throw error;
    });
  });
  return withMetadataOf(method, standIn);
}

/** Puts a BullMQ job off with no attempt spent. */
async function delayJob(refusal: ResilienceError, args: unknown[], hasRun: boolean) {
  const job = args[0] as BullJob | undefined;
  // With no token, it was not a worker that called.
  if (!job?.token) throw refusal;
  const restarts = hasRun ? job.attemptsStarted - job.attemptsMade - 1 : 0;
  if (restarts >= MOST_RESTARTS) throw refusal;
  const askedMs = refusal.retryAfterSeconds * 1000;
  const pauseMs = Math.max(askedMs, 1000 * 2 ** restarts);
  const { DelayedError } = await loadPeer('bullmq', 'A processor');
  await job.moveToDelayed(Date.now() + pauseMs, job.token);
  throw new DelayedError();
}
