import { DurableQueue } from './durable-queue.js';

export function createDurableQueue(...args: ConstructorParameters<typeof DurableQueue>) {
  return new DurableQueue(...args);
}
