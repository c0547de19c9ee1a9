import {
  CALM_LENGTH,
  CHECKOUT_SHARE,
  DOWN_SHARE,
  randomFrom,
  TROUBLE_LENGTH,
  type System,
} from './system.js';

export interface User {
  readonly arrivesAt: number;
  readonly route: 'browse' | 'checkout' | 'light';
  readonly kind: 'usual' | 'bad' | 'hung' | 'slow' | 'hit';
  /** False before the trouble, and for a request that nobody could serve or that is sent to do harm. */
  readonly counts: boolean;
}

const ODD_KINDS = { route: 'bad', tenant: 'hung', abuse: 'slow', cache: 'hit' } as const;
const BURSTS_APART = 4;

export function troubleOf({ trouble, deadlineMs }: System) {
  const from = trouble === 'cold' ? 0 : CALM_LENGTH * deadlineMs;
  const length = TROUBLE_LENGTH * deadlineMs;
  const mendedAt = trouble === 'down' ? from + DOWN_SHARE * length : Infinity;
  return { from, to: from + length, mendedAt };
}

/** The load during the trouble, as a multiple of the capacity. */
function loadOf({ trouble, calmLoad, overload, oddShare, pods }: System): number {
  if (trouble === 'overload' || trouble === 'monolith' || trouble === 'cold') return overload;
  if (trouble === 'cache') return overload / (1 - oddShare);
  if (trouble === 'abuse') return calmLoad / (1 - oddShare);
  // The other pods have room for all.
  return trouble === 'pod' || trouble === 'hang' ? (calmLoad * (pods - 1)) / pods : calmLoad;
}

/** Every contender meets these same users. */
export function usersOf(system: System): User[] {
  const { trouble, capacity, deadlineMs, calmLoad } = system;
  const random = randomFrom(system.seed + 2e6);
  const { from, to, mendedAt } = troubleOf(system);
  const odd = trouble in ODD_KINDS ? ODD_KINDS[trouble as keyof typeof ODD_KINDS] : undefined;
  const userAt = (arrivesAt: number): User => {
    const isTroubled = arrivesAt >= from;
    const kind = odd && isTroubled && random() < system.oddShare ? odd : 'usual';
    const heavy = random() < CHECKOUT_SHARE ? 'checkout' : 'browse';
    const isServable =
      (kind === 'usual' || kind === 'hit') && (trouble !== 'down' || arrivesAt >= mendedAt);
    return {
      arrivesAt,
      route: random() < system.lightShare ? 'light' : heavy,
      kind,
      counts: isTroubled && isServable,
    };
  };
  const users: User[] = [];
  for (
    let at = 1;
    at < to;
    at -= Math.log(random()) / capacity / (at < from ? calmLoad : loadOf(system))
  ) {
    users.push(userAt(at));
  }
  for (let at = from; trouble === 'bursts' && at < to; at += BURSTS_APART * deadlineMs) {
    for (let n = 0; n < 0.4 * capacity * deadlineMs; n++) users.push(userAt(at));
  }
  return users;
}

/** The most of these users that the pools have time for. The last may finish a little late. */
export function mostPossible(system: System, users: User[]): number {
  const { trouble, capacity, deadlineMs } = system;
  const hits = users.filter(({ kind }) => kind === 'hit').length;
  const room = (capacity * (TROUBLE_LENGTH + 0.5) * deadlineMs) / (trouble === 'slow' ? 3 : 1);
  return Math.min(users.length, hits + room);
}
