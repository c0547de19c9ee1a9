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

/** Replies that are about the server's state, not about the script. */
const OUTAGE_REPLY =
  /\b(OOM|READONLY|LOADING|BUSY|MISCONF|MASTERDOWN|NOREPLICAS|CLUSTERDOWN|NOAUTH|NOPERM)\b/;

/** Drops ioredis's own error, whose properties hold the command's arguments. */
export function explainFailure({ name, message }: Error): Error {
  if (name !== 'ReplyError') return new RedisUnavailableError(message, true);
  return OUTAGE_REPLY.test(message) ? new RedisUnavailableError(message) : new Error(message);
}
