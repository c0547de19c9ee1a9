import {
  byAbortReason,
  byHttpStatus,
  fieldsOf,
  isA,
  isBadCall,
  isOneOf,
  matches,
  type Fields,
} from './error-fields.js';

/**
 * What one client's errors mean, where the general rules (HTTP status, abort, bug, validation, then
 * the cause) would get them wrong. Entries stand alone, and their order means nothing. A client
 * that the general rules serve, such as Azure's, has tests but no entry.
 */
interface Client {
  /** Whether the error is this client's. */
  made(error: Fields): boolean;
  /** True for a failure, false to ignore the error, `undefined` to leave it to the general rules. */
  isFailure(error: Fields): boolean | undefined;
  /** The error that it wraps, if that is not in `cause`, `original` or `originalError`. */
  cause?(error: Fields): unknown;
}

const failureIf = (condition: boolean) => (condition ? true : undefined);
const ignoredIf = (condition: boolean) => (condition ? false : undefined);

/** Only the stack tells a client's parsing of a garbled answer from the app's own `JSON.parse`. */
function parsedBy({ name, stack }: Fields, frame: RegExp): boolean {
  if (name !== 'SyntaxError' || typeof stack !== 'string') return false;
  return matches(/^ +at (?!JSON\.parse ).*/m.exec(stack)?.[0], frame);
}

const AWS_IN_TROUBLE =
  /Throttl|^(ProvisionedThroughput|(Request|Bandwidth)?Limit)Exceeded|^(TooManyRequests|RequestTimeout|PriorRequestNotComplete|TransactionInProgress)/;
const SQLSTATE = /^(\d[\dA-Z]|P0|HY|XX)[\dA-Z]{3}$/;
/** Bad data, broken constraints, bad SQL, a trigger's objection, or a query after one of those. */
const CALLERS_SQLSTATE = /^(0A|21|22|23|42|44|45|54|P0|25P02)/;
/** No access, too many connections, lock waits and quotas. Several have a caller's SQLSTATE. */
const MYSQL_IN_TROUBLE = [1040, 1044, 1049, 1053, 1203, 1205, 1213, 1226, 1290, 1461];
/** Bad or missing values, and failed checks, which have no SQLSTATE of their own. */
const MYSQL_BAD_DATA = [1210, 1265, 1267, 1364, 1366, 1525, 3819, 3988];
/** Deadlocks, lock waits, a read-only database, and Azure SQL's throttling and failover. */
const SQL_SERVER_IN_TROUBLE = [1205, 1222, 3906, 3960, 4221, 10928, 10929, 49918, 49919, 49920];
/** Elections, shutdowns, time limits, write conflicts, a full disk, login and throttling. */
const MONGODB_IN_TROUBLE = [
  1, 6, 7, 18, 24, 43, 46, 50, 64, 71, 89, 91, 100, 112, 133, 134, 189, 202, 251, 262, 462, 8000,
  9001, 10107, 11600, 11602, 13435, 13436, 14031, 16500,
];
const REDIS_IN_TROUBLE =
  /^(LOADING|BUSY|OOM|READONLY|MISCONF|NOREPLICAS|MASTERDOWN|CLUSTERDOWN|TRYAGAIN|NOAUTH|WRONGPASS|ERR max (number of clients|.*requests? limit))\b/;
/** UNKNOWN, DEADLINE_EXCEEDED, RESOURCE_EXHAUSTED, UNIMPLEMENTED, INTERNAL, UNAVAILABLE, DATA_LOSS. */
const GRPC_IN_TROUBLE = [2, 4, 8, 12, 13, 14, 15];

function isRedisInTrouble(...replies: unknown[]): boolean {
  return replies.flat().some((reply) => matches(fieldsOf(reply).message, REDIS_IN_TROUBLE));
}

/** A Nest service's own answer is a failure only where it says so, as an HTTP status would. */
function answersWithFailure({ status, statusCode, code, message }: Fields): boolean {
  return (
    byHttpStatus(status, statusCode, code) ??
    (isOneOf(code, GRPC_IN_TROUBLE) || message === 'Internal server error')
  );
}

const CLIENTS: Record<string, Client> = {
  // HTTP

  fetch: {
    made: (error) =>
      (error.name === 'TypeError' && error.cause !== undefined) ||
      parsedBy(error, /\bparseJSONFromBytes\b/),
    isFailure: ({ cause }) => !isBadCall(fieldsOf(cause)),
  },
  undici: {
    made: (error) => parsedBy(error, /node_modules.undici[\\/]/),
    isFailure: () => true,
  },
  axios: {
    made: ({ isAxiosError }) => isAxiosError === true,
    // It takes over the name of the error that it wraps, so a garbled answer can look like a bug.
    isFailure: (error) =>
      error.code === 'ERR_CANCELED'
        ? byAbortReason(fieldsOf(error, 'config', 'signal').reason)
        : (byHttpStatus(error.status, fieldsOf(error.response).status) ?? !isBadCall(error)),
  },
  got: {
    made: ({ code }) => code === 'ERR_BODY_PARSE_FAILURE',
    isFailure: () => true,
  },
  ky: {
    made: (error) => parsedBy(error, /node_modules.ky[\\/]/),
    isFailure: () => true,
  },
  'node-fetch': {
    made: (error) =>
      error.type === 'invalid-json' || parsedBy(error, /node_modules.node-fetch[\\/]/),
    isFailure: () => true,
  },
  superagent: {
    made: ({ code, rawResponse }) => code === 'ABORTED' || rawResponse !== undefined,
    isFailure: ({ code, statusCode }) => byHttpStatus(statusCode) ?? code !== 'ABORTED',
  },

  // Cloud services

  'AWS SDK': {
    made: ({ $metadata, message }) =>
      $metadata !== undefined ||
      matches(message, /^(No|Empty) value provided for input HTTP label/),
    isFailure({ name, message, $metadata, $retryable, CancellationReasons: reasons }) {
      // Throttling comes with a 400 or a 403, and in a transaction as one item's reason.
      const codes = [name, ...[reasons].flat().map((reason) => fieldsOf(reason).Code)];
      if ($retryable || codes.some((code) => matches(code, AWS_IN_TROUBLE))) return true;
      const { httpStatusCode: status } = fieldsOf($metadata);
      if (status === undefined) return ignoredIf(matches(message, /input HTTP label/));
      return byHttpStatus(status) ?? true;
    },
  },
  'Google Cloud': {
    made: ({ code, errors }) => code === 403 && Array.isArray(errors),
    isFailure: (error) => matches(fieldsOf(error, 'errors', '0').reason, /rateLimitExceeded$/i),
  },
  'OpenAI, Anthropic': {
    made: (error) =>
      isA(error, /^(OpenAI|Anthropic|InvalidWebhookSignature)Error$/) ||
      parsedBy(error, /node_modules.(openai|@anthropic-ai)[\\/]/),
    isFailure(error) {
      // The cause of a timeout is the client's abort of its own request.
      if (error.name === 'SyntaxError' || isA(error, /^APIConnectionTimeoutError$/)) return true;
      if (isA(error, /^APIUserAbortError$/)) return byAbortReason(error.cause);
      return ignoredIf(
        isA(error, /^(\w+FinishReason|InvalidWebhookSignature)Error$/) ||
          // In the middle of a stream an error has no status.
          (error.status === undefined && error.type === 'invalid_request_error'),
      );
    },
  },
  Stripe: {
    made: ({ type }) => matches(type, /^Stripe/),
    isFailure: ({ type, statusCode }) =>
      failureIf(type === 'StripeRateLimitError' || statusCode === 424) ??
      ignoredIf(type === 'StripeSignatureVerificationError'),
  },
  Nodemailer: {
    made: ({ code }) => code === 'EENVELOPE' || code === 'EMESSAGE',
    // SMTP is the reverse of HTTP: 4xx means "try later", and 5xx refuses this mail for good.
    isFailure: ({ responseCode }) => typeof responseCode === 'number' && responseCode < 500,
  },

  // Databases

  pg: {
    made: ({ code, status, statusCode }) =>
      matches(code, SQLSTATE) && (status ?? statusCode) === undefined,
    isFailure: ({ code }) => !matches(code, CALLERS_SQLSTATE),
  },
  mysql2: {
    made: ({ sqlState }) => typeof sqlState === 'string',
    isFailure: ({ errno, sqlState }) =>
      isOneOf(errno, MYSQL_IN_TROUBLE) ||
      !(isOneOf(errno, MYSQL_BAD_DATA) || matches(sqlState, CALLERS_SQLSTATE)),
  },
  mssql: {
    made: ({ code }) => matches(code, /^E(REQUEST|PARAM|ARGS|INJECT|DUPEPARAM|CANCEL)$/),
    // Severities up to 16 are for errors that the user can correct.
    isFailure: ({ code, number, class: severity }) =>
      code === 'EREQUEST' && (isOneOf(number, SQL_SERVER_IN_TROUBLE) || !(Number(severity) <= 16)),
  },
  SQLite: {
    made: ({ code }) => matches(code, /^SQLITE_/),
    isFailure: ({ code }) => !matches(code, /^SQLITE_(CONSTRAINT|ERROR|MISMATCH|RANGE|TOOBIG)/),
  },
  TypeORM: {
    made: (error) => isA(error, /^TypeORMError$/),
    isFailure: ({ driverError, name, message }) =>
      driverError
        ? undefined
        : matches(name, /NotConnected|ConnectionIsNotSet|AlreadyReleased/) ||
          matches(message, /^(Driver not Connected|Connection is not established)/),
    cause: ({ driverError }) => driverError,
  },
  Prisma: {
    made: ({ code }) => matches(code, /^P2\d{3}$/),
    isFailure({ code, meta }) {
      if (code !== 'P2010' && code !== 'P2039') {
        return !matches(code, /^P20([01]\d|2[0-3569]|3[03])$/);
      }
      // These two pass on whatever the database said.
      const {
        kind,
        state,
        originalCode = fieldsOf(meta).code,
      } = fieldsOf(meta, 'driverAdapterError', 'cause');
      const sqlState = state ?? originalCode;
      if (isOneOf(Number(originalCode), MYSQL_IN_TROUBLE)) return true;
      if (isOneOf(Number(originalCode), MYSQL_BAD_DATA)) return false;
      if (matches(sqlState, SQLSTATE)) return !matches(sqlState, CALLERS_SQLSTATE);
      return matches(kind, /Connection|Socket|NotReachable|Authentication|Conflict/);
    },
  },
  Sequelize: {
    made: ({ name, message }) =>
      matches(name, /^Sequelize/) || matches(message, /^WHERE parameter .* "undefined" value$/),
    isFailure: ({ name }) =>
      name === 'SequelizeDatabaseError'
        ? undefined
        : matches(name, /Connection|Host|AccessDenied|Timeout/),
  },
  MikroORM: {
    // Its driver errors carry the driver's own fields, and the rest extend `ValidationError`.
    made: (error) =>
      isA(error, /^ConstraintViolationException$/) ||
      matches(error.message, /^Trying to (query|order) by not existing property/),
    isFailure: () => false,
  },
  Drizzle: {
    made: ({ name, message }) =>
      name === 'DrizzleError' || matches(message, /^(No values to set$|values\(\) must be called)/),
    isFailure: ({ cause }) => ignoredIf(cause === undefined),
  },
  Knex: {
    made: ({ message }) => matches(message, /^Undefined binding\(s\) detected/),
    isFailure: () => false,
  },
  Kysely: {
    made: (error) => isA(error, /^NoResultError$/),
    isFailure: () => false,
  },
  MongoDB: {
    made: ({ name, code }) => matches(name, /^(Mongo[A-Z]|BSON)/) || code === 11000,
    isFailure: ({ name, code, errorLabels }) =>
      typeof code === 'number'
        ? isOneOf(code, MONGODB_IN_TROUBLE) || Number(fieldsOf(errorLabels).length) > 0
        : !matches(name, /^(BSON|Mongo(InvalidArgument|Parse|Transaction|ExpiredSession|Cursor))/),
  },
  Mongoose: {
    made: (error) => isA(error, /^MongooseError$/),
    isFailure: ({ name, message }) =>
      matches(name, /ServerSelection|SyncIndexes|CreateCollections|EachAsync/) ||
      (name === 'MongooseError' &&
        matches(message, /buffering timed out|force closed|before initial connection/)),
  },
  ioredis: {
    made: ({ name, command }) =>
      name === 'ReplyError' || (name === 'AbortError' && command !== undefined),
    // Its `AbortError` is a command that a lost connection left unanswered.
    isFailure: (error) =>
      error.name === 'AbortError' || isRedisInTrouble(error, error.previousErrors),
  },
  'node-redis': {
    made: (error) =>
      isA(error, /^(ErrorReply|WatchError)$/) || error.message === 'The command was aborted',
    isFailure: (error) =>
      isRedisInTrouble(error, error.replies) || error.message === 'Client reconnected after WATCH',
  },
  'Elasticsearch, OpenSearch': {
    made: (error) => isA(error, /^(Elasticsearch|OpenSearch)ClientError$/),
    isFailure: (error) =>
      error.name === 'RequestAbortedError'
        ? byAbortReason(fieldsOf(error.meta, 'meta', 'request', 'options', 'signal').reason)
        : ignoredIf(matches(error.name, /^(Configuration|Serialization)Error$/)),
  },

  // Messaging

  gRPC: {
    made: ({ code, details, metadata }) =>
      typeof code === 'number' &&
      code <= 16 &&
      (typeof details === 'string' || metadata !== undefined),
    isFailure: ({ code, details }) =>
      // This CANCELLED is a stream that the server reset.
      details === 'Call cancelled' ||
      (isOneOf(code, GRPC_IN_TROUBLE) &&
        !matches(
          details,
          /^Request message serialization failure|message (with a size )?larger than/,
        )),
  },
  amqplib: {
    made: ({ classId }) => typeof classId === 'number',
    // Too large, no route, no access, not found, locked, or a failed precondition.
    isFailure: ({ code, message }) =>
      !isOneOf(code, [311, 312, 403, 404, 405, 406]) || matches(message, /down or inaccessible/),
  },
  KafkaJS: {
    made: ({ name }) => matches(name, /^KafkaJS/),
    isFailure: ({ name, type, cause }) =>
      cause
        ? undefined
        : name !== 'KafkaJSNonRetriableError' &&
          !matches(
            type,
            /TOO_LARGE$|^(UNKNOWN_TOPIC|OFFSET_OUT|(TOPIC|GROUP)_AUTHORIZATION|INVALID_(TOPIC|RECORD|TIMESTAMP))/,
          ),
  },
  NATS: {
    made: ({ name }) =>
      matches(name, /^(Nats|InvalidSubject|InvalidArgument|PermissionViolation)Error$/),
    // Version 2 has one class, with a code. JetStream's codes are HTTP statuses.
    isFailure: ({ name, code }) =>
      name === 'NatsError' &&
      (byHttpStatus(Number(code)) ??
        !matches(
          code,
          /^(BAD_(SUBJECT|HEADER|PAYLOAD)|INVALID_|MAX_PAYLOAD|PERMISSIONS|CANCELLED)/,
        )),
  },
  BullMQ: {
    // A processor throws these to tell its worker what to do with the job.
    made: (error) =>
      isA(error, /^(Delayed|Waiting(Children)?|Unrecoverable)Error$/) ||
      error.name === 'UnrecoverableError' ||
      matches(error.message, /^bullmq:/),
    isFailure: () => false,
  },

  // Nest

  'RpcException, WsException': {
    made: (error) => isA(error, /^(Rpc|Grpc|Ws)Exception$/),
    isFailure(error) {
      const answer = fieldsOf(error.error ?? error);
      if (answer !== error && answer.stack !== undefined) return undefined;
      return isA(error, /^KafkaRetriableException$/) || answersWithFailure(answer);
    },
    cause: ({ error }) => error,
  },
  ClientProxy: {
    // It rejects with the handler's answer, which is plain data.
    made: ({ stack, status, code, message }) =>
      stack === undefined &&
      (status === 'error' ||
        (typeof code === 'number' &&
          code > 0 &&
          code < 600 &&
          message !== undefined &&
          (code <= 16 || code >= 400))),
    isFailure: answersWithFailure,
  },
  GraphQLError: {
    made: (error) => isA(error, /^GraphQLError$/),
    isFailure: ({ extensions, originalError }) =>
      byHttpStatus(fieldsOf(extensions, 'http').status) ??
      (originalError ? undefined : fieldsOf(extensions).code === 'INTERNAL_SERVER_ERROR'),
  },
  '@nestjs/jwt': {
    made: ({ name }) => matches(name, /^(JsonWebToken|TokenExpired|NotBefore)Error$/),
    isFailure: ({ message }) => matches(message, /^error in secret or public key callback/),
  },
};

const ENTRIES = Object.values(CLIENTS);

/** What the table says of this error alone, whatever it wraps. */
export function byClient(error: Fields): boolean | undefined {
  for (const client of ENTRIES) {
    const verdict = client.made(error) ? client.isFailure(error) : undefined;
    if (verdict !== undefined) return verdict;
  }
  return undefined;
}

const LONGEST_CAUSE_CHAIN = 8;

/** The first answer that `read` gives for an error, then for its cause, and so on. */
export function findInCauses<T>(
  error: unknown,
  read: (link: Fields) => T | undefined,
): T | undefined {
  try {
    let next = error;
    for (let depth = 0; depth < LONGEST_CAUSE_CHAIN && next; depth++) {
      const link = fieldsOf(next);
      const answer = read(link);
      if (answer !== undefined) return answer;
      const wrapper = ENTRIES.find((client) => client.cause !== undefined && client.made(link));
      next = wrapper?.cause?.(link) ?? link.cause ?? link.original ?? link.originalError;
    }
  } catch {
    // A getter of the error threw. That must not take the place of the error itself.
  }
  return undefined;
}
