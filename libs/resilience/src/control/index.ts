export type { RefusedClient } from '../policies/rate-limit/most-refused.js';
export type { HistoryEntry } from './change.js';
export type {
  Ban,
  BannedClient,
  ChangeOptions,
  Override,
  OverrideChanges,
  TimedChangeOptions,
} from './control.options.js';
export { ResilienceControl } from './resilience-control.js';
