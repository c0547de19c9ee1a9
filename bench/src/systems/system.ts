// A whole system, its users and its trouble, drawn from a seed.

export const TROUBLES = {
  none: 'None',
  bursts: 'Bursts that fit the deadline',
  route: 'One route answers 500',
  pod: 'One pod answers 500',
  hang: 'One pod hangs',
  overload: '1.5 to 4 times the capacity',
  slow: 'Queries are three times slower',
  room: 'Slow, but with room for all',
  cold: 'A cold start under load',
  down: 'Wholly down, and then back',
  tenant: "One tenant's requests hang",
  abuse: 'A client sends slow requests',
  cache: 'Cache hits beside too many misses',
  monolith: 'A monolith at twice its capacity',
};
export type Trouble = keyof typeof TROUBLES;

/** In deadlines. Users are counted from the moment that the trouble begins. */
export const CALM_LENGTH = 3;
export const TROUBLE_LENGTH = 20;
/** A service that is down returns after this share of the trouble, and users count from then. */
export const DOWN_SHARE = 0.5;
export const CHECKOUT_SHARE = 0.2;

/** Numbers from 0 to 1, by the Park-Miller generator. Neighbouring seeds soon part ways. */
export function randomFrom(seed: number): () => number {
  let state = 1 + (Math.imul(seed + 1, 0x9e3779b1) >>> 2);
  const next = (): number => (state = (state * 48_271) % 2_147_483_647) / 2_147_483_647;
  for (let skipped = 0; skipped < 5; skipped++) next();
  return next;
}

export type System = ReturnType<typeof drawSystem>;

/** Seeds take the troubles in turn. */
export function drawSystem(seed: number) {
  const random = randomFrom(seed);
  const between = (low: number, high: number): number => low + (high - low) * random();
  const whole = (low: number, high: number): number => Math.floor(between(low, high + 1));
  const oneOf = <T>(...choices: T[]): T => choices[whole(0, choices.length - 1)] as T;
  const troubles = Object.keys(TROUBLES) as Trouble[];
  const trouble = troubles[seed % troubles.length] ?? 'none';
  const isMonolith = trouble === 'monolith';
  const [pods, pool, queryMs, calls] = [whole(2, 4), whole(2, 6), whole(20, 150), whole(1, 4)];
  const order = oneOf('in turn', 'in parallel', 'then a POST');
  const workMs = queryMs * calls;
  /** The share of users who ask for a route that makes only one call. */
  const lightShare = oneOf(0, 0, 0.4);
  return {
    seed,
    trouble,
    gateways: oneOf(1, 1, 2),
    hasMiddle: oneOf(false, true) && !isMonolith,
    /** Whether the middle service is one without the package. */
    hasBareMiddle: oneOf(false, false, true),
    address: oneOf('listed', 'by connection', 'by request'),
    pods,
    pool,
    queryMs,
    isSteady: oneOf(true, false),
    calls,
    order,
    workMs,
    lightShare,
    deadlineMs: Math.round(workMs * between(5, 15)),
    /** Users a millisecond. */
    capacity: (pods * pool) / (queryMs * (lightShare + (1 - lightShare) * calls)),
    calmLoad: between(0.4, 0.7),
    overload: isMonolith ? 2 : between(1.5, 4),
    tries: oneOf(1, 3),
    /** Of the users, those who meet the bad route, are the hung tenant's, or hit the cache. */
    oddShare: between(0.1, 0.6),
  };
}
