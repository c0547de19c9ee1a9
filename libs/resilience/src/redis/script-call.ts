import { performance } from 'node:perf_hooks';
import type { Clock } from '../core/clock.js';
import type { RedisClient } from './redis-clients.js';
import type { RedisScript, ScriptReply } from './redis-script.js';
import { explainFailure, RedisUnavailableError } from './redis-unavailable.error.js';

export type ScriptArgument = string | number | Buffer;

export interface ScriptRequest {
  readonly script: RedisScript;
  readonly keys: readonly string[];
  readonly args: readonly ScriptArgument[];
  readonly timeoutMs: number;
}

/** A connection, as its own parts see it. */
export interface ScriptRunner {
  readonly prefix: string;
  readonly clock: Clock;
  readonly available: boolean;
  readonly lostAt: number | undefined;
  isDownAt(key: string): boolean;
  run(
    script: RedisScript,
    keys: readonly string[],
    args: readonly ScriptArgument[],
  ): Promise<unknown>;
  onRecovery(listener: () => void): unknown;
  subscribe(channel: string, listener: () => void, catchUp: () => void): unknown;
}

/** One Redis server's clock, as learnt from its replies. It errs early, so deadlines do too. */
export class ServerClock {
  constructor(public offsetMs = Date.now() - performance.now()) {}

  /** Redis's time at a moment of `performance.now()`. */
  at(localTime: number): number {
    return Math.floor(localTime + this.offsetMs);
  }

  /** The server read `serverTime` at some moment between `sentAt` and now. */
  observe(serverTime: number, sentAt: number): void {
    const least = serverTime - performance.now();
    const most = serverTime + 1 - sentAt;
    // A slow reply says little, so an estimate stands until a reply rules it out.
    if (this.offsetMs < least || this.offsetMs > most) this.offsetMs = least;
  }
}

const MOST_SENDS = 3;

/** Runs a script within its deadline. It is sent again only after Redis says that it did not run. */
export function callScript(
  client: RedisClient,
  serverClock: ServerClock,
  { script, keys, args, timeoutMs }: ScriptRequest,
): Promise<unknown> {
  return new Promise((resolve, reject) => {
    let sends = 0;
    let dueAt = 0;
    let timeout: NodeJS.Timeout | undefined;
    let givenUp = false;

    const fail = (error: Error): void => {
      givenUp = true;
      clearTimeout(timeout);
      reject(error);
    };

    // After a stall of our own, timers run before the reply that is waiting on the socket.
    const expire = (): void => {
      const expired = timeout;
      setImmediate(() => {
        if (timeout === expired) {
          fail(new RedisUnavailableError(`no reply within ${timeoutMs}ms`, true));
        }
      });
    };

    const send = (withSource: boolean): void => {
      if (givenUp) return;
      if (++sends > MOST_SENDS) {
        fail(new RedisUnavailableError('scripts keep arriving after their deadline'));
        return;
      }
      const sentAt = performance.now();
      // To be here past the deadline, we must have stalled: that time is not held against Redis.
      if (sentAt >= dueAt) {
        dueAt = sentAt + timeoutMs;
        clearTimeout(timeout);
        timeout = setTimeout(expire, timeoutMs).unref();
      }
      const all = [...keys, ...args, serverClock.at(dueAt)] as string[];
      const reply = withSource
        ? client.eval(script.source, keys.length, all)
        : client.evalsha(script.sha, keys.length, all);
      (reply as Promise<ScriptReply>).then(
        (answer) => {
          serverClock.observe(typeof answer === 'number' ? answer : answer[0], sentAt);
          if (typeof answer === 'number') {
            send(false);
            return;
          }
          clearTimeout(timeout);
          timeout = undefined;
          resolve(answer[1] ?? null);
        },
        (error: unknown) => {
          if ((error as Error).message.startsWith('NOSCRIPT')) send(true);
          else fail(explainFailure(error as Error));
        },
      );
    };

    send(false);
  });
}
