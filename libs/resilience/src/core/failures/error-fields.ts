/** An error, read by its fields. `instanceof` is no use: classes differ by realm and by copy. */
export type Fields = Readonly<Record<string, unknown>>;

/** The fields of any value, or of the one that `path` leads to within it. */
export function fieldsOf(value: unknown, ...path: string[]): Fields {
  const found = path.reduce((holder, key) => fieldsOf(holder)[key], value);
  return typeof found === 'object' && found !== null ? (found as Fields) : {};
}

export function matches(value: unknown, pattern: RegExp): boolean {
  return typeof value === 'string' && pattern.test(value);
}

export function isOneOf(value: unknown, known: readonly unknown[]): boolean {
  return known.includes(value);
}

const classNames = new WeakMap<object, readonly string[]>();

/** Remembered, since every entry asks and reading a function's name is slow. */
function classNamesOf(prototype: object | null): readonly string[] {
  if (!prototype) return [];
  let names = classNames.get(prototype);
  if (!names) {
    const name = (prototype as { constructor?: { name: string } }).constructor?.name ?? '';
    const inherited = classNamesOf(Object.getPrototypeOf(prototype) as object | null);
    names = name === 'Error' || name === 'Object' ? inherited : [name, ...inherited];
    classNames.set(prototype, names);
  }
  return names;
}

/** Whether the error's class, or one that it extends, has a name that matches. */
export function isA(error: Fields, className: RegExp): boolean {
  return classNamesOf(Object.getPrototypeOf(error) as object | null).some((name) =>
    className.test(name),
  );
}

/** The statuses by which a server says that the trouble is on its side. */
export function isFailureStatus(status: number): boolean {
  return (status >= 500 && status < 600) || status === 408 || status === 429;
}

/** The verdict on the first of the values that is an HTTP status which clients throw for. */
export function byHttpStatus(...values: unknown[]): boolean | undefined {
  const status = values.find(
    (value): value is number =>
      typeof value === 'number' && (value === 304 || (value >= 400 && value < 600)),
  );
  return status === undefined ? undefined : isFailureStatus(status);
}

/** An abort is the caller's choice, unless its reason is the caller's deadline for the dependency. */
export function byAbortReason(reason: unknown): boolean {
  return matches(fieldsOf(reason).name, /TimeoutError$/);
}

const BAD_CALL_CODE =
  /^(ERR_(INVALID_(URL|ARG_\w+|CHAR|HTTP_TOKEN|PROTOCOL)|UNESCAPED_CHARACTERS|BAD_(OPTION\w*|REQUEST)|NOT_SUPPORT|UNSUPPORTED_PROTOCOL|FR_MAX_BODY_LENGTH_EXCEEDED)|UND_ERR_(INVALID_ARG|NOT_SUPPORTED|REQ_CONTENT_LENGTH_MISMATCH))$/;

/** Whether Node or an HTTP client refused to make the request at all. */
export function isBadCall({ code, message }: Fields): boolean {
  return matches(code, BAD_CALL_CODE) || isOneOf(message, ['unknown scheme', 'bad port']);
}
