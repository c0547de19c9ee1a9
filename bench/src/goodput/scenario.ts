export const HANDLERS = ['I/O-bound', 'CPU-bound'] as const;
export type Handler = (typeof HANDLERS)[number];

export type Protection = 'protected' | 'unprotected';

/** The I/O-bound handler makes one query through a connection pool. */
export const POOL_SIZE = 8;
export const QUERY_MS = 40;
export const CPU_MS = 10;

/** A client hangs up after this long. */
export const DEADLINE_MS = 1000;
export const ANSWER = 'done';
