export type { BackoffOptions, RetryBudgetOptions, RetryOptions } from './retry.options.js';
