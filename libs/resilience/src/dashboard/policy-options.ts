import type { PolicyCatalogs } from '../core/policy-catalog.js';
import type { Policy, PolicyKind, RawOptions } from '../core/policy.js';
import { backpressure } from '../jobs/backpressure.kind.js';
import { circuitBreaker } from '../policies/circuit-breaker/circuit-breaker.kind.js';
import { rateLimit } from '../policies/rate-limit/rate-limit.kind.js';
import { retry } from '../policies/retry/retry.kind.js';
import { describeOption, describeOptions } from '../telemetry/format.js';

/** A policy's options, by the names that a user types. */
export interface PolicyOptions {
  /** The main ones, and any other that the app or an override gave. */
  readonly summary: string;
  /** The present value of each that the page can override. */
  readonly live: Readonly<Record<string, string>>;
}

/** What holds for the options that may not have been given. Only `main` is in the summary. */
interface Defaults {
  readonly main: RawOptions;
  readonly other?: RawOptions;
}

/** A text field cannot hold an object. */
const NESTED_OPTIONS = ['slowCall', 'backoff', 'budget'];

/**
 * By subject. Settings are in the form that suits each policy's code, so the options come from
 * what was given, and settings only fill in the defaults.
 */
export function optionsOfPolicies(catalogs: PolicyCatalogs): Record<string, PolicyOptions> {
  const describe = <P extends Policy>(kind: PolicyKind<P>, defaultsOf: (policy: P) => Defaults) => {
    const catalog = catalogs.of(kind);
    return catalog.all().map((policy) => {
      const { name } = policy.identity;
      const { main, other } = defaultsOf(policy);
      const shown = { ...main, ...catalog.optionsOf(name) };
      const all: RawOptions = { ...other, ...shown };
      const live = (kind.liveOptions ?? [])
        .filter((option) => !NESTED_OPTIONS.includes(option))
        .map((option) => [option, describeOption(option, all[option] ?? false)] as const);
      const options = { summary: describeOptions(shown), live: Object.fromEntries(live) };
      return [`${kind.key}/${name}`, options] as const;
    });
  };
  return Object.fromEntries([
    ...describe(rateLimit, ({ settings: { algorithm, limit, maxWaiters } }) => ({
      main: { algorithm },
      other: {
        burst: algorithm.endsWith('-bucket') && limit,
        cost: '1, unless a method states its own',
        maxWaiters,
      },
    })),
    ...describe(backpressure, ({ settings, isAwaited }) => ({
      main: {
        concurrency: settings.concurrency,
        maxDepth: settings.maxDepth,
        // The default protects a caller that waits. Jobs and events have none.
        maxWait: isAwaited ? settings.maxWaitMs : undefined,
      },
      other: { maxDeferred: settings.overflow === 'defer' && settings.maxDeferred },
    })),
    ...describe(circuitBreaker, ({ settings }) => {
      const { timeout, errorThresholdPercentage, consecutiveFailures } = settings;
      const { resetTimeout = '1 s doubling to 30 s' } = settings;
      const { volumeThreshold, window, halfOpenProbes } = settings;
      return {
        main: { timeout, errorThresholdPercentage, consecutiveFailures, resetTimeout },
        other: { volumeThreshold, window, halfOpenProbes },
      };
    }),
    ...describe(retry, ({ settings: { attempts, backoff } }) => ({
      main: { attempts, backoff: { min: backoff.min, max: backoff.max } },
    })),
  ]);
}
