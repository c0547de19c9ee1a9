import { ResilienceError, isRefusal } from '../errors.js';
import { verdictOn, type ErrorVerdict } from './error-verdict.js';
import { retryAfterMs } from './retry-after.js';

// eslint-disable-next-line @typescript-eslint/no-explicit-any -- the app knows its own errors
export type ErrorPredicate = (error: any) => boolean;

/** The fields by which clients describe their errors. Classes are no use: they differ by realm and copy. */
interface ErrorShape {
  name?: unknown;
  message?: unknown;
  stack?: unknown;
  constructor?: { name: string };
  code?: unknown;
  cause?: unknown;
  /** Sequelize's name for the cause. */
  original?: unknown;
  sqlState?: unknown;
  status?: unknown;
  statusCode?: unknown;
  response?: { status?: unknown; statusCode?: unknown };
  isAxiosError?: unknown;
  config?: { signal?: { reason?: unknown } };
}

/** True for a failure, false for an error that says nothing of the dependency, else no opinion. */
type Rule = (error: ErrorShape) => boolean | undefined;

const LONGEST_CAUSE_CHAIN = 8;
const CALLERS_SQLSTATE = /^(22|23|42)[\dA-Z]{3}$/;
const PRISMA_BAD_QUERY = /^P20(0\d|1[1-9]|2[0-35])$/;
const MONGO_DUPLICATE_KEY = 11_000;
const REDIS_IN_TROUBLE =
  /^(LOADING|BUSY|OOM|READONLY|MISCONF|NOREPLICAS|MASTERDOWN|CLUSTERDOWN|TRYAGAIN|NOAUTH|WRONGPASS|ERR max number of clients)\b/;
const BAD_CALL_CODE =
  /^(ERR_(INVALID_(URL|ARG_\w+|CHAR|HTTP_TOKEN|PROTOCOL)|BAD_(OPTION\w*|REQUEST)|NOT_SUPPORT|FR_MAX_BODY_LENGTH_EXCEEDED)|UND_ERR_(INVALID_ARG|NOT_SUPPORTED|REQ_CONTENT_LENGTH_MISMATCH))$/;
const BAD_FETCH_TARGET = /^(unknown scheme|bad port)$/;
const BUG_NAME = /^(Type|Range|Reference|Syntax|URI|Eval|Assertion|ResilienceConfig)Error$/;
const VALIDATION_NAME = /^(\$?Zod|Vali|\w*Validation)Error$/;
const ABORT_CODES: unknown[] = ['ABORT_ERR', 'ERR_CANCELED', DOMException.ABORT_ERR];

function matches(pattern: RegExp, value: unknown): boolean {
  return typeof value === 'string' && pattern.test(value);
}

function shapeOf(value: unknown): ErrorShape {
  return typeof value === 'object' && value !== null ? value : {};
}

function isBadCall({ code, message }: ErrorShape): boolean {
  return matches(BAD_CALL_CODE, code) || matches(BAD_FETCH_TARGET, message);
}

const ours: Rule = (error) => (error instanceof ResilienceError ? !isRefusal(error) : undefined);

const httpStatus: Rule = ({ status, statusCode, response }) => {
  const found = [status, statusCode, response?.status, response?.statusCode].find(
    (value): value is number => typeof value === 'number' && value >= 400 && value < 600,
  );
  return found === undefined ? undefined : found >= 500 || found === 408 || found === 429;
};

/** An abort is the caller's choice, unless the caller's own deadline for the dependency caused it. */
const abort: Rule = ({ code, cause, config }) => {
  if (!ABORT_CODES.includes(code)) return undefined;
  return matches(/TimeoutError$/, shapeOf(config?.signal?.reason ?? cause).name);
};

const badQuery: Rule = ({ code, sqlState = code }) =>
  matches(CALLERS_SQLSTATE, sqlState) ||
  matches(PRISMA_BAD_QUERY, code) ||
  code === MONGO_DUPLICATE_KEY
    ? false
    : undefined;

const redisReply: Rule = ({ name, message }) =>
  name === 'ReplyError' ? matches(REDIS_IN_TROUBLE, message) : undefined;

const badCall: Rule = (error) => (isBadCall(error) ? false : undefined);

/** axios takes over the name of the error it wraps, so a garbled answer can look like a bug. */
const axios: Rule = ({ isAxiosError }) => (isAxiosError === true ? true : undefined);

const fetchFailure: Rule = ({ name, cause, stack }) => {
  if (name === 'TypeError' && cause !== undefined) return !isBadCall(shapeOf(cause));
  // Only the stack tells `response.json()` on a garbled answer from the app's own `JSON.parse`.
  return name === 'SyntaxError' && matches(/\bparseJSONFromBytes\b/, stack) ? true : undefined;
};

const bug: Rule = ({ name }) => (matches(BUG_NAME, name) ? false : undefined);

/** class-validator rejects with a list. */
const validation: Rule = (error) => {
  const { name, constructor } = shapeOf(Array.isArray(error) ? error[0] : error);
  return matches(VALIDATION_NAME, name) || matches(VALIDATION_NAME, constructor?.name)
    ? false
    : undefined;
};

const copied: Rule = (error) => verdictOn(error)?.failureByDefault;

const RULES = [
  copied,
  ours,
  httpStatus,
  abort,
  badQuery,
  redisReply,
  badCall,
  axios,
  fetchFailure,
  bug,
  validation,
];

/**
 * The default test of whether an error tells of trouble in a dependency. An error that no rule
 * knows is judged by its `cause`, and is a failure if it has none.
 */
export function isDependencyFailure(error: unknown): boolean {
  let link = error;
  for (let depth = 0; depth < LONGEST_CAUSE_CHAIN && link !== undefined; depth++) {
    const shape = shapeOf(link);
    for (const rule of RULES) {
      const verdict = rule(shape);
      if (verdict !== undefined) return verdict;
    }
    link = shape.cause ?? shape.original;
  }
  return true;
}

/** The app's own test, which never throws: where it trips over an error, the default decides. */
export function orDefaultClassifier(custom: ErrorPredicate | undefined): ErrorPredicate {
  if (!custom) return isDependencyFailure;
  return (error) => {
    try {
      return custom(error);
    } catch {
      return isDependencyFailure(error);
    }
  };
}

/** All that was made of an error, to be given to its copy in another process with `attachVerdict`. */
export function verdictForCopy(error: unknown): ErrorVerdict {
  return {
    ...verdictOn(error),
    failureByDefault: isDependencyFailure(error),
    retryAfterMs: retryAfterMs(error),
  };
}
