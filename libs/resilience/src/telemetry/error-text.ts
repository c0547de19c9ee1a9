import { inspect } from 'node:util';

const LONGEST_MESSAGE = 500;
const LONGEST_STACK = 8000;

export interface ErrorText {
  readonly message: string;
  readonly stack?: string;
  readonly cause?: string;
}

/** Text alone, and bounded: an error's other fields may hold a whole request, with its secrets. */
export function errorText(error: unknown): ErrorText {
  const { stack, cause } = Object(error) as Partial<Error>;
  return {
    message: messageOf(error),
    ...(typeof stack === 'string' && { stack: stack.slice(0, LONGEST_STACK) }),
    ...(cause !== undefined && { cause: messageOf(cause) }),
  };
}

function messageOf(error: unknown): string {
  const { message, name, code } = Object(error) as Record<string, unknown>;
  const text = [error, message, code, name].find((value) => value && typeof value === 'string');
  return ((text as string | undefined) ?? inspect(error, { depth: 0 })).slice(0, LONGEST_MESSAGE);
}
