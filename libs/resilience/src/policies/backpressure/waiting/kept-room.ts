/** The part of a queue with `fairBy` that is kept for small tenants. */
export const KEPT_SHARE = 0.2;
/** A tenant is small while it has fewer jobs than this part of the free places. */
export const SMALL_TENANT_SHARE = 0.1;

/**
 * An accepted job never gives way, so one tenant's jobs must not fill the queue. Its last places go
 * only to tenants that have few jobs, and the fewer places are left, the fewer that is.
 */
export function isKeptFrom(ownJobs: number, free: number, capacity: number): boolean {
  if (free > Math.ceil(capacity * KEPT_SHARE)) return false;
  return ownJobs > 0 && ownJobs >= free * SMALL_TENANT_SHARE;
}
