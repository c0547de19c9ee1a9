/** From the first served to the first shed. */
export const PRIORITIES = ['critical', 'high', 'normal', 'low'] as const;

export type PriorityLevel = (typeof PRIORITIES)[number];
