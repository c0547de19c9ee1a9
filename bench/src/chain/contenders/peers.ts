// The peers, tuned to these scenes. They pass on a caller's hang-up, and leave the retries to the
// one service that has other replicas to try.
import { HttpException, ServiceUnavailableException } from '@nestjs/common';
import * as cockatiel from 'cockatiel';
import Opossum from 'opossum';
import * as undici from 'undici';
import type { Contender, Place, Protection, Request, Send } from './contender.js';

export const TIMEOUT_MS = 400;
export const PROBE_AFTER_MS = 1000;
export const RETRIES = 2;
const RETRY_AFTER_MS = 10;
/** As many as can be served within the timeout. */
const WAITERS_FOR_A_SLOT = 6;
/** Beyond one for each connection, so that none idles while an order is between two calls. */
const SPARE_ORDERS = 2;
export const FAILURES_TO_OPEN = 3;

async function send(url: string, { method, path, signal }: Request): Promise<unknown> {
  const { statusCode, body } = await undici.request(url + path, { method, signal });
  const answer = await body.text();
  if (statusCode >= 400) throw new HttpException('The next service failed.', statusCode);
  return JSON.parse(answer);
}

/** A full replica is not a broken one, and a breaker that opened on it would lose its capacity. */
const isRefusal = (error: unknown): boolean =>
  error instanceof HttpException && error.getStatus() === 503;

/** opossum's `capacity` has no queue and HAProxy loses count at a timeout, so all use this one. */
function bulkhead({ shape }: Place): Protection['admit'] {
  const slots = cockatiel.bulkhead(shape.concurrency, WAITERS_FOR_A_SLOT * shape.concurrency);
  return (work, signal) => slots.execute(work, signal).catch(asRefusal);
}

function asRefusal(error: unknown): never {
  throw cockatiel.isBulkheadRejectedError(error) ? new ServiceUnavailableException() : error;
}

interface Replica {
  send: Send;
  isOpen(): boolean;
}

/** Picks the least busy replica whose breaker would let a call through, and retries on another. */
function balanced(replicas: Replica[]): Send {
  const backoff = new cockatiel.ConstantBackoff(RETRY_AFTER_MS);
  const retry = cockatiel.retry(cockatiel.handleAll, { maxAttempts: RETRIES, backoff });
  const running = new Map(replicas.map((replica) => [replica, 0]));
  const load = (replica: Replica): number => running.get(replica) ?? 0;
  let turn = 0;
  return (request) => {
    const tried = new Set<Replica>();
    return retry.execute(() => {
      const closed = replicas.filter((replica) => !replica.isOpen());
      const untried = closed.filter((replica) => !tried.has(replica));
      const choice = untried.length > 0 ? untried : closed;
      const idlest = choice.filter((one) => choice.every((other) => load(one) <= load(other)));
      const replica = idlest[turn++ % idlest.length];
      if (!replica) throw new ServiceUnavailableException();
      tried.add(replica);
      running.set(replica, load(replica) + 1);
      return replica.send(request).finally(() => running.set(replica, load(replica) - 1));
    }, request.signal);
  };
}

function cockatielReplica(url: string): Replica {
  const breaker = cockatiel.circuitBreaker(
    cockatiel.handleWhen((error) => !isRefusal(error)),
    {
      halfOpenAfter: PROBE_AFTER_MS,
      breaker: new cockatiel.ConsecutiveBreaker(FAILURES_TO_OPEN),
    },
  );
  const timeout = cockatiel.timeout(TIMEOUT_MS, cockatiel.TimeoutStrategy.Aggressive);
  const policy = cockatiel.wrap(breaker, timeout);
  // Its breaker turns half-open only when it is called, and then makes other calls await the probe.
  let probeAt = 0;
  breaker.onBreak(() => (probeAt = performance.now() + PROBE_AFTER_MS));
  return {
    send: (request) =>
      policy.execute(({ signal }) => send(url, { ...request, signal }), request.signal),
    isOpen: () => breaker.state === cockatiel.CircuitState.HalfOpen || performance.now() < probeAt,
  };
}

function opossumReplica(url: string): Replica {
  const sendInTime: Send = (request) => {
    const signal = AbortSignal.any([request.signal, AbortSignal.timeout(TIMEOUT_MS)]);
    return send(url, { ...request, signal });
  };
  const breaker = new Opossum(sendInTime, {
    timeout: TIMEOUT_MS,
    resetTimeout: PROBE_AFTER_MS,
    errorThresholdPercentage: 50,
    volumeThreshold: FAILURES_TO_OPEN,
    rollingCountTimeout: 1000,
    errorFilter: isRefusal,
    rollingPercentilesEnabled: false,
  });
  return {
    send: (request) => breaker.fire(request),
    isOpen: () => !breaker.closed && !breaker.pendingClose,
  };
}

/** With only one place to go, there is no other replica for a breaker or a retry to turn to. */
function direct({ next: [url = ''] }: Place): Send {
  return (request) => send(url, request);
}

/** The gateway lets in only as many orders as the database can work on, and refuses the rest. */
function gated(place: Place): Send {
  const { replicas, concurrency } = place.shape;
  const all = cockatiel.bulkhead(replicas * concurrency + SPARE_ORDERS, 0);
  const forward = direct(place);
  return (request) => all.execute(() => forward(request), request.signal).catch(asRefusal);
}

function library(replicaAt: (url: string) => Replica): Contender {
  return (place) => ({
    admit: bulkhead(place),
    client: () => (place.role === 'orders' ? balanced(place.next.map(replicaAt)) : direct(place)),
  });
}

export const PEERS = {
  cockatiel: library(cockatielReplica),
  gated: (place) => {
    const rest = library(cockatielReplica)(place);
    return place.role === 'gateway' ? { client: () => gated(place) } : rest;
  },
  opossum: library(opossumReplica),
  /** The next service's address is the proxy's, which does the rest. */
  haproxy: (place) => ({ admit: bulkhead(place), client: () => direct(place) }),
} satisfies Record<string, Contender>;
