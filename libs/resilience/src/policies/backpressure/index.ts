export type {
  BackpressureOptions,
  BackpressureUseOptions,
  KeepOptions,
} from './backpressure.options.js';
export * from '../../jobs/index.js';
export type { QueueStats } from './queue.js';
