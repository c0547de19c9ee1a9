import type { ModulesContainer } from '@nestjs/core';
import type { RefusalCode } from '../core/errors.js';
import { usesOf, type PolicyUse } from '../core/policy.js';
import { backpressure } from '../jobs/backpressure.kind.js';
import type { QueuePolicy } from '../jobs/queue-policy.js';
import { appClasses } from '../nest/internals/container.js';
import type { Runtime } from '../nest/runtime.js';
import type { HandlerRef } from '../nest/transports/handler-plan.js';
import { circuitBreaker } from '../policies/circuit-breaker/circuit-breaker.kind.js';
import { rateLimit } from '../policies/rate-limit/rate-limit.kind.js';
import type { RateLimitSettings } from '../policies/rate-limit/rate-limit.settings.js';
import { upstream } from '../upstreams/upstream-policy.js';

/** The ways in which one route may be refused. */
export interface RouteRefusals {
  readonly codes: readonly RefusalCode[];
  /** The rules that its responses' headers describe. */
  readonly ownRules: readonly RateLimitSettings[];
  /** Those, and the rules of the app's providers. */
  readonly allRules: readonly RateLimitSettings[];
  readonly answersAccepted: boolean;
  /** Whether an upstream's failure could reach it, as a 502. */
  readonly mayCallUpstream: boolean;
}

type Possible = RefusalCode | false | undefined;

/**
 * Works out refusals from the settings of the policies that a request can meet: its route's own,
 * and those of every provider, since nothing says which of them a handler calls.
 */
export class RefusalFinder {
  private readonly providerUses: (readonly PolicyUse[])[];
  private readonly hasProviderDeadline: boolean;
  private readonly hasUpstreams: boolean;
  private readonly queueUses: PolicyUse<QueuePolicy>[];

  constructor(
    private readonly runtime: Runtime,
    modules: ModulesContainer,
  ) {
    const owners = new Set(appClasses(modules).map(({ owner }) => owner));
    const methods = [...owners].flatMap((owner) => runtime.binder.methodsOf(owner));
    // Only Nest calls a handler, a listener or a cron job.
    const providers = methods.filter(({ handler, unattended }) => !handler && !unattended);
    const upstreams = runtime.catalogs.of(upstream).all();
    this.providerUses = [...providers, ...upstreams].map(({ uses }) => uses);
    this.hasProviderDeadline = providers.some(({ deadlineMs }) => deadlineMs !== undefined);
    this.hasUpstreams = upstreams.length > 0;
    this.queueUses = [...methods, ...upstreams].flatMap(({ uses }) => usesOf(backpressure, uses));
  }

  of(handler: HandlerRef): RouteRefusals {
    const { plans, binder, settings } = this.runtime;
    const { operational, priority, answersAccepted, deadlineMs } = plans.of(handler);
    const method = binder.methodOf(handler);
    const own = method?.uses ?? [];
    const hasDeadline =
      deadlineMs < Infinity ||
      method?.deadlineMs !== undefined ||
      this.hasProviderDeadline ||
      // A trusted caller may send its own.
      (settings.trustCallers !== undefined && !operational);
    const mayCallUpstream = this.hasUpstreams && !answersAccepted;
    // What an accepted job calls, it calls after the answer.
    const methods = answersAccepted ? [own] : [own, ...this.providerUses];
    const allRules = enforcedRules(methods.flat());
    const codes: Possible[] = [
      allRules.length > 0 && 'rate_limited',
      !!settings.redis &&
        allRules.some(({ onStoreError }) => onStoreError === 'deny') &&
        'store_unavailable',
      ...methods.flatMap((uses) => [...circuitCodes(uses), ...this.queueCodes(uses)]),
      !!settings.overload && !operational && priority !== 'critical' && 'overloaded',
      mayCallUpstream && 'overloaded',
      (mayCallUpstream || (hasDeadline && !answersAccepted)) && 'timeout',
    ];
    const possible = new Set(codes.filter((code) => typeof code === 'string'));
    return {
      codes: [...possible],
      ownRules: enforcedRules(own),
      allRules,
      answersAccepted,
      mayCallUpstream,
    };
  }

  private queueCodes(uses: readonly PolicyUse[]): Possible[] {
    return usesOf(backpressure, uses).flatMap(({ policy }): Possible[] => {
      const { durable, shared, onStoreError, maxDepth, maxDeferred, maxWaitMs, timeoutMs } =
        policy.settings;
      const isAwaited = !isAccepted(uses);
      const waits = isAwaited && maxDepth + maxDeferred > 0;
      return [
        'queue_full',
        (durable === true || (shared && onStoreError === 'deny')) && 'store_unavailable',
        waits && maxWaitMs !== undefined && 'queue_timeout',
        waits && this.displaces(policy) && 'dropped',
        isAwaited && timeoutMs !== undefined && 'timeout',
      ];
    });
  }

  /** Whether a new call can take a waiter's place. */
  private displaces(queue: QueuePolicy): boolean {
    const { overflow, fairBy, priority } = queue.settings;
    const priorities = this.queueUses
      .filter(({ policy }) => policy === queue)
      .map(({ options }) => options.priority ?? priority);
    const isRanked = priorities.some((one) => typeof one === 'function' || one !== priorities[0]);
    return overflow === 'drop-oldest' || fairBy !== undefined || isRanked;
  }
}

function isAccepted(uses: readonly PolicyUse[]): boolean {
  return usesOf(backpressure, uses).some(({ policy, options }) => policy.answersAccepted(options));
}

function enforcedRules(uses: readonly PolicyUse[]): RateLimitSettings[] {
  const rules = new Set(usesOf(rateLimit, uses).map(({ policy }) => policy.settings));
  return [...rules].filter(({ shadow }) => !shadow);
}

function circuitCodes(uses: readonly PolicyUse[]): Possible[] {
  return usesOf(circuitBreaker, uses).flatMap(({ policy: { settings }, options }): Possible[] => {
    if (options.fallback ?? settings.fallback) return [];
    return ['circuit_open', !!settings.timeout && !isAccepted(uses) && 'timeout'];
  });
}
