import { Batcher } from '../../redis/batcher.js';

/** A batch holds 64 small items, or about 256 kB. */
const [BATCH_SIZE, CHARACTERS_PER_ITEM] = [64, 4096];
/** A burst waits here, so that no batch spends its deadline behind the others. */
const BATCHES_IN_FLIGHT = 4;

/** Gathers the work of one turn of the event loop for a queue's scripts. `send` must not reject. */
export function jobBatcher<Item>(send: (items: Item[]) => Promise<void>): Batcher<Item> {
  return new Batcher({ send, batchSize: BATCH_SIZE, mostInFlight: BATCHES_IN_FLIGHT * BATCH_SIZE });
}

export function weightOf(characters: number): number {
  return 1 + Math.floor(characters / CHARACTERS_PER_ITEM);
}
