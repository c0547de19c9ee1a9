import type { RateLimitDecision } from '../../rate-limit.options.js';

/** Numbers in the script's reply for each step. */
export const STEP_SIZE = 3;

export function decisionAt(reply: number[], at: number, limit: number): RateLimitDecision {
  const retryAfterMs = Math.max(0, reply[at + 2] ?? 0);
  const remaining = Math.max(0, reply[at] ?? 0);
  const resetMs = reply[at + 1] ?? 0;
  return { allowed: retryAfterMs === 0, limit, remaining, resetMs, retryAfterMs };
}

export function isBlockedAt(reply: number[], at: number): boolean {
  return reply[at] === -1;
}

export function delayAt(reply: number[], at: number): number {
  return Math.max(0, -(reply[at + 2] ?? 0));
}
