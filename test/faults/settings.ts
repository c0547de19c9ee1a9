// The options of the app under test, and the deadlines that follow from them.

export const MODULE = {
  prefix: 'faults',
  // Above the default, so that a slow machine's Redis still counts as healthy.
  storeTimeout: 1000,
  shutdownDelay: 1500,
  shutdownTimeout: 5000,
};

export const LIMIT = 5;

// On Cluster, these names put their keys on the one master that has a replica.
export const CIRCUIT = { name: 'payments', timeout: 1000, resetTimeout: 1000 };
const QUEUE = { concurrency: 4, maxDepth: 12, stallTimeout: 2000 };
export const ACCEPTED = { ...QUEUE, name: 'reports' };
export const AWAITED = { ...QUEUE, name: 'emails', maxWait: 2000 };

/** Added to each deadline for the time that a busy machine takes to schedule a process. */
export const SLACK_MS = 1000;

/** An accepted job may wait behind one `WAIT`, and then for its own. */
export const REPLICAS_MS = 2000;

export const RECOVERY_MS = 20_000;

/** Three seconds without Redis, between two look-ups that may each time out. */
const GIVING_UP_ON_REDIS_MS = 3000 + 2 * MODULE.storeTimeout;

export const ROUTES = {
  limited: { deadlineMs: MODULE.storeTimeout, outcomes: ['200', 'rate_limited'] },
  strict: {
    deadlineMs: MODULE.storeTimeout,
    outcomes: ['200', 'rate_limited', 'store_unavailable'],
  },
  // A half-open circuit asks Redis for a probe's place, perhaps behind an earlier exchange.
  dependency: {
    deadlineMs: CIRCUIT.timeout + 2 * MODULE.storeTimeout,
    outcomes: ['200', '500', 'circuit_open', 'timeout'],
  },
  accepted: {
    deadlineMs: MODULE.storeTimeout,
    outcomes: ['202', 'queue_full', 'store_unavailable'],
  },
  // One call can wait its turn, then through a short outage, then for a lapsed job to run again.
  awaited: {
    deadlineMs:
      MODULE.storeTimeout + AWAITED.maxWait + GIVING_UP_ON_REDIS_MS + 2 * AWAITED.stallTimeout,
    outcomes: ['201', 'queue_full', 'queue_timeout', 'timeout', 'store_unavailable'],
  },
};

export type Route = keyof typeof ROUTES;
