import type { RedisConnection } from '../../redis/redis-connection.js';

/** Where a queue is in Redis. `name` and `prefix` are what BullMQ's own classes take. */
export interface QueueAddress {
  readonly name: string;
  readonly prefix: string;
  /** The start of each of the queue's keys. */
  readonly base: string;
}

export function addressOf(queueName: string, redis: RedisConnection): QueueAddress {
  // BullMQ refuses a colon. No policy's name has a percent sign, so two cannot collide.
  const escaped = queueName.replaceAll(':', '%3A');
  const name = redis.isCluster ? `{${escaped}}` : escaped;
  return { name, prefix: redis.prefix, base: `${redis.prefix}:${name}:` };
}

/** The channel that scripts call `OWN .. topic`. */
export function channelOf({ base }: QueueAddress, topic: string): string {
  return `${base}bw1:${topic}`;
}
