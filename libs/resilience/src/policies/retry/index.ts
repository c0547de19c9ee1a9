export type {
  BackoffOptions,
  RetryBudgetOptions,
  RetryInfo,
  RetryOptions,
} from './retry.options.js';
