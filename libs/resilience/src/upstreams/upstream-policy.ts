import type { Call, Next } from '../core/calls/call.js';
import { LAST_MOMENTS_MS } from '../core/calls/deadline.js';
import { answerMarkOf } from '../core/calls/propagation.js';
import type { Environment } from '../core/environment.js';
import { CallTimeoutError, isRefusal } from '../core/errors.js';
import { DEFAULT_CLASSIFIER } from '../core/failures/classifier.js';
import { findInCauses } from '../core/failures/clients.js';
import { isRefusalAnswer, statusOf } from '../core/failures/refusal-answer.js';
import { retryAfterMs } from '../core/failures/retry-after.js';
import { by, metricsOf } from '../core/metric.js';
import {
  ORDER,
  usesOf,
  type Policy,
  type PolicyIdentity,
  type PolicyKind,
  type PolicyUse,
  type Repeat,
  type RetryAdviser,
} from '../core/policy.js';
import { circuitBreaker } from '../policies/circuit-breaker/circuit-breaker.kind.js';
import type { CircuitPolicy } from '../policies/circuit-breaker/circuit-policy.js';
import { choose, isOutlier } from './balancer.js';
import { Connections } from './connections.js';
import { ReplicaList } from './replica-list.js';
import type { Replica, ReplicaOutcome, ReplicaStats, UpstreamStats } from './replica.js';
import { loadUndici } from './senders.js';
import { UpstreamRequest } from './upstream-request.js';
import { upstreamSchema, type UpstreamSettings } from './upstream.options.js';

/** Under overload every replica is slow by turns, and the loss of one would make it worse. */
const NO_EJECTION_AFTER_REFUSAL_MS = 2000;
const ANSWERING_FOR_MS = 1000;
const NEVER_CONNECTED =
  /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|E(HOST|NET)UNREACH|UND_ERR_CONNECT_TIMEOUT)$/;

/** Picks a URL for each attempt, leaves bad ones out, and knows which requests are safe to repeat. */
export class UpstreamPolicy implements Policy<UpstreamSettings, UpstreamStats>, RetryAdviser {
  readonly replicas: ReplicaList;
  readonly retryAdviser = this;
  circuit: CircuitPolicy | undefined;
  /** The policies that its requests pass through. */
  uses: readonly PolicyUse[] = [];
  private readonly connections: Connections;

  constructor(
    readonly identity: PolicyIdentity,
    readonly settings: UpstreamSettings,
    private readonly environment: Environment,
  ) {
    this.replicas = new ReplicaList(identity, settings.url, environment);
    this.connections = new Connections(environment.clock, (origin) =>
      this.replicas.all.some((replica) => replica.origin === origin),
    );
  }

  get believesAnswers(): boolean {
    return this.settings.propagate;
  }

  /** undici takes a while to load, which must not come out of the first request's deadline. */
  start(): Promise<unknown> {
    this.connections.watch();
    return loadUndici();
  }

  close(): void {
    this.connections.unwatch();
  }

  async run(call: Call, next: Next): Promise<unknown> {
    const { clock } = this.environment;
    const request = UpstreamRequest.of(call);
    const replica = request.pinnedTo ?? this.pick(request);
    const classifier = this.circuit?.classifier ?? DEFAULT_CLASSIFIER;
    const attempt = { startedAt: clock.now() };
    let outcome: ReplicaOutcome | undefined;
    request.tried.push(replica);
    call.target = replica;
    replica.running.add(attempt);
    try {
      const answer = await next(call);
      outcome = classifier.isFailureResult(answer) ? failureOf(answer, call) : 'successes';
      return answer;
    } catch (error) {
      if (call.isCancelled) outcome = 'overtaken';
      else if (!isRefusal(error))
        outcome = classifier.isFailure(error) ? failureOf(error, call) : 'successes';
      throw error;
    } finally {
      replica.running.delete(attempt);
      if (outcome) this.learn(replica, outcome, clock.now() - attempt.startedAt);
      if (this.connections.closing) await this.connections.closing;
    }
  }

  adviseRetry(call: Call, failure: unknown): Repeat | undefined {
    if (endedWithDeadline(call, failure)) return undefined;
    const request = UpstreamRequest.of(call);
    if (!request.isRead && (request.hasRun || this.mayHaveRun(failure))) {
      const isIdempotent =
        request.hasKey || request.method === 'PUT' || request.method === 'DELETE';
      // After a timeout the first may still be running, and could overtake whatever comes next.
      if (!isIdempotent || isTimeout(failure)) return undefined;
      if (request.hasKey) request.pinnedTo = request.tried.at(-1);
    }
    const hasOther =
      !request.pinnedTo && this.admitting().some((other) => !request.tried.includes(other));
    if (hasOther) return 'elsewhere';
    // While it answers others, the next attempt may well reach a better pod behind the same URL.
    const succeededAt = request.tried.at(-1)?.succeededAt ?? -Infinity;
    const isAnswering = this.environment.clock.now() < succeededAt + ANSWERING_FOR_MS;
    return isAnswering && !isRefusalAnswer(failure) && !retryAfterMs(failure) ? 'at once' : 'again';
  }

  stats(): UpstreamStats {
    const now = this.environment.clock.now();
    const urls = this.replicas.all.map((replica): ReplicaStats => {
      const circuit = this.circuit?.group.forTarget(replica.key).stateAt(now) ?? 'closed';
      const inService = replica.isEjected(now) ? 'ejected' : 'healthy';
      const { shownUrl: url, running, totals, latencyMs } = replica;
      return {
        url,
        state: circuit === 'closed' ? inService : circuit,
        running: running.size,
        ...totals,
        latencyMs,
      };
    });
    return { name: this.identity.name, circuit: this.circuit?.name, urls };
  }

  /** Each preference gives way if nothing meets it. With every circuit open, the one picked refuses. */
  private pick({ tried }: UpstreamRequest): Replica {
    const { all } = this.replicas;
    const now = this.environment.clock.now();
    const admitting = all.length > 1 ? orElse(this.admitting(), all) : all;
    const untried = orElse(
      admitting.filter((replica) => !tried.includes(replica)),
      admitting,
    );
    const inService = orElse(
      untried.filter((replica) => !replica.isEjected(now)),
      untried,
    );
    const replica = choose(inService, this.settings.balance, now, Math.random);
    if (!replica) throw new Error('An upstream is called only once it has a URL');
    return replica;
  }

  private admitting(): readonly Replica[] {
    const now = this.environment.clock.now();
    const group = this.circuit?.group;
    return this.replicas.all.filter(({ key }) => !group?.forTarget(key).waitMs(now));
  }

  private learn(replica: Replica, outcome: ReplicaOutcome, latencyMs: number): void {
    const now = this.environment.clock.now();
    replica.record(outcome, latencyMs, now);
    if (outcome === 'failures') this.replicas.doubt();
    if (replica.isEjected(now)) return;
    const peers = this.replicas.all.filter((peer) => peer !== replica && !peer.isEjected(now));
    const haveRoom = peers.every(({ refusedAt }) => now > refusedAt + NO_EJECTION_AFTER_REFUSAL_MS);
    if (haveRoom && isOutlier(replica, peers, now)) replica.eject(now);
  }

  /** One of your own services may refuse a request half way, so it says when it has not. */
  private mayHaveRun(failure: unknown): boolean {
    if (isRefusal(failure)) return false;
    if (findInCauses(failure, ({ code }) => NEVER_CONNECTED.test(String(code)) || undefined))
      return false;
    return this.believesAnswers ? answerMarkOf(failure) !== 'unrun' : statusOf(failure) !== 429;
  }
}

function orElse<T>(preferred: readonly T[], otherwise: readonly T[]): readonly T[] {
  return preferred.length > 0 ? preferred : otherwise;
}

/** The next service is told of a little less time than there is, so it gives up just before we do. */
function endedWithDeadline(call: Call, failure: unknown): boolean {
  return statusOf(failure) === 504 && call.timeLeftMs < LAST_MOMENTS_MS;
}

function failureOf(failure: unknown, call: Call): ReplicaOutcome {
  if (isRefusalAnswer(failure)) return 'refusals';
  return endedWithDeadline(call, failure) ? 'overtaken' : 'failures';
}

function isTimeout(failure: unknown): boolean {
  const timedOut = findInCauses(
    failure,
    ({ code }) => /TIME(D_?)?OUT/.test(String(code)) || undefined,
  );
  return failure instanceof CallTimeoutError || statusOf(failure) === 504 || timedOut === true;
}

const url = metricsOf((stats: ReplicaStats & { upstream: string }) => ({
  upstream: stats.upstream,
  url: stats.url,
}));

const METRICS = [
  url.gauge('upstream_up', '1 while a URL is in service, else 0.', (u) =>
    Number(u.state === 'healthy'),
  ),
  url.gauge('upstream_running', 'Requests under way to a URL.', (u) => u.running),
  url.counter('upstream_requests_total', 'Requests to a URL that have ended.', (u) =>
    by('outcome', { success: u.successes, failure: u.failures, refused: u.refusals }),
  ),
  url.counter('upstream_ejections_total', 'Times that a URL was left out.', (u) => u.ejections),
  url.gauge(
    'upstream_latency_seconds',
    "The median of a URL's last few answers.",
    (u) => u.latencyMs / 1000,
  ),
];

export const upstream: PolicyKind<UpstreamPolicy> = {
  decorator: 'Upstream',
  key: 'upstreams',
  schema: upstreamSchema,
  metrics: METRICS.map((metric) => ({
    ...metric,
    read: (all) =>
      metric.read(all.flatMap(({ name, urls }) => urls.map((one) => ({ ...one, upstream: name })))),
  })),
  create: (identity, settings, environment) => new UpstreamPolicy(identity, settings, environment),
  stages: (uses, method) =>
    uses.map(({ policy }) => {
      policy.uses = method.uses;
      policy.circuit = usesOf(circuitBreaker, method.uses)[0]?.policy;
      if (policy.circuit) policy.circuit.guardsService = true;
      return { order: ORDER.balancer, run: (call, next) => policy.run(call, next) };
    }),
};
