/** How the chain is built: client → gateway → orders → replicas of inventory → database. */
export interface Shape {
  /** Gateway, orders and inventory make three. Any more stand behind the gateway and pass calls on. */
  services: number;
  replicas: number;
  /** Of each replica. The database has a connection for each of their slots. */
  concurrency: number;
  queryMs: number;
  /** How many calls to inventory an order makes. */
  calls: number;
  /** Whether it makes them at once, or in turn. */
  parallel: boolean;
  /** Whether orders are placed by POST. Inventory is always read by GET. */
  post: boolean;
  express: boolean;
}

export const USUAL_SHAPE: Shape = {
  services: 3,
  replicas: 3,
  concurrency: 2,
  queryMs: 50,
  calls: 3,
  parallel: false,
  post: false,
  express: false,
};

/** A user hangs up after this long, and tries again at once. */
export const PATIENCE_MS = 1000;
export const TRIES = 3;
export const CHECKOUT_SHARE = 0.2;

/** The orders a second that the database has time for. */
export function capacityOf({ replicas, concurrency, queryMs, calls }: Shape): number {
  return (replicas * concurrency * 1000) / queryMs / calls;
}

/** What inventory says of each item of an order, which is also the right answer to the user. */
export function stockOf({ calls }: Shape): { item: number }[] {
  return Array.from({ length: calls }, (_, item) => ({ item }));
}

/** Every contender meets the same users and the same faults. */
export function seededRandom(seed: number): () => number {
  let state = seed * 20_251;
  return () => (state = (state * 48_271) % 2_147_483_647) / 2_147_483_647;
}
