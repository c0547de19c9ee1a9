import { RedisScript } from '../../../redis/redis-script.js';
import { ENDINGS } from './endings.js';
import { INDEXES } from './indexes.js';
import { LINE } from './line.js';
import { STATE } from './state.js';

/** A script on one queue. Its own arguments start at ARGV[2], and it returns `answer(details)`. */
export function queueScript(body: string): RedisScript {
  return new RedisScript(STATE + INDEXES + LINE + ENDINGS + body);
}

export type QueueReply<Details> = [
  depth: number,
  deferred: number,
  running: number,
  meanRunMs: string,
  dropped: number,
  expired: number,
  cancelled: number,
  details: Details,
];
