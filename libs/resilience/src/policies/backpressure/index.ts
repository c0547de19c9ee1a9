export type {
  BackpressureOptions,
  BackpressureUseOptions,
  KeepOptions,
} from './backpressure.options.js';
export type { QueueStats } from './queue.js';
