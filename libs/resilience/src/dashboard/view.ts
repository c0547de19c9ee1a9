// What the page draws. The server does the arithmetic, so each answer is whole in itself, even
// when a load balancer sends the page's requests to different instances.
// It imports nothing, since the page is type-checked against it with a browser's types.

/** `none` is for a row that records something and judges nothing. */
export type Tone = 'none' | 'ok' | 'warn' | 'bad';

/** Text, or a moment in milliseconds since 1970, which the page shows by its own clock. */
export type Cell = string | { readonly at: number };

export interface Field {
  readonly name: string;
  /** The value that holds today, for an option that can be overridden. */
  readonly current?: string | undefined;
}

/** A button. The page asks `question`, and posts `request` with the fields that were filled in. */
export interface Action {
  readonly label: string;
  readonly question: string;
  readonly request: Readonly<Record<string, string>>;
  readonly fields: readonly Field[];
  /** What the operator may not expect of it. */
  readonly warnings?: readonly string[];
}

export interface Row {
  readonly key: string;
  readonly tone: Tone;
  readonly cells: readonly Cell[];
  /** Sentences under the cells: what is wrong, and why. */
  readonly notes?: readonly string[];
  readonly settings?: string | undefined;
  readonly actions?: readonly Action[];
}

export interface Series {
  readonly name: string;
  readonly values: readonly number[];
}

export interface Panel {
  readonly title: string;
  readonly columns: readonly string[];
  readonly rows: readonly Row[];
  readonly whenEmpty: string;
  /** How many more rows there are, which `?all` shows. */
  readonly hidden?: number;
  /** Set if there are more rows still, which were not read. */
  readonly isCut?: boolean;
  /** Why its figures are not current, or not all. */
  readonly notice?: string | undefined;
  readonly chart?: { readonly title: string; readonly series: readonly Series[] };
  readonly actions?: readonly Action[];
}

export interface View {
  readonly tone: Tone;
  readonly headline: string;
  readonly findings: readonly { readonly tone: Tone; readonly text: string }[];
  /** Whose figures these are, such as `3 instances`. */
  readonly scope: string;
  readonly at: number;
  readonly refreshMs: number;
  /** The time between a chart's points, the last of which is `at`. */
  readonly stepMs: number;
  readonly panels: readonly Panel[];
}

/** Who is looking. */
export interface Audience {
  readonly isPublic: boolean;
  readonly hasActions: boolean;
  readonly showsAll: boolean;
}

export const HOW_LONG: Field = { name: 'for' };

export function button(
  label: string,
  question: string,
  request: Action['request'],
  fields: readonly Field[] = [],
): Action {
  return { label, question, request, fields: [...fields, { name: 'reason' }] };
}
