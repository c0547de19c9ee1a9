export type { HistoryEntry } from './change.js';
export type {
  Ban,
  BannedClient,
  ChangeOptions,
  Override,
  OverrideChanges,
  RefusedClient,
  TimedChangeOptions,
} from './control.options.js';
export { ResilienceControl } from './resilience-control.js';
