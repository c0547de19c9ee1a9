/** Redis could not be asked, or did not answer in time. */
export class RedisUnavailableError extends Error {
  override readonly name = 'RedisUnavailableError';

  constructor(
    reason: string,
    /** The script was sent and no reply came, so it may have run before its deadline. */
    readonly mayHaveRun = false,
  ) {
    super(reason);
  }
}

/** Replies that are about the server's state, not about one script. */
const OUTAGE_REPLY =
  /\b(OOM|READONLY|LOADING|BUSY|MISCONF|MASTERDOWN|NOREPLICAS|CLUSTERDOWN|NOAUTH)\b/;

/** Whether Redis itself said no, as opposed to not being reached. */
export function isReplyError(error: unknown): error is Error {
  return (error as Error | undefined)?.name === 'ReplyError';
}

/** Drops the command's arguments, which ioredis's error holds and Redis may quote. */
export function explainFailure(error: Error): Error {
  const message = error.message.replace(/, with args beginning with.*/s, '');
  if (!isReplyError(error)) return new RedisUnavailableError(message, true);
  return OUTAGE_REPLY.test(message) ? new RedisUnavailableError(message) : new Error(message);
}
