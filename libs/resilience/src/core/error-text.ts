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

export function messageOf(error: unknown): string {
  try {
    const { message, name, code } = Object(error) as Record<string, unknown>;
    const text = [error, message, code, name].find((value) => value && typeof value === 'string');
    // An object's other fields stay out, as they may hold secrets.
    return ((text as string | undefined) ?? inspect(error, { depth: -1 })).slice(
      0,
      LONGEST_MESSAGE,
    );
  } catch {
    // A getter threw, which must not keep a call from ending.
    return 'An error with no message';
  }
}
