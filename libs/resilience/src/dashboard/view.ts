// What the page draws. The server does the arithmetic, so each answer is whole in itself, even
// when a load balancer sends the page's requests to different instances.

export type Tone = 'ok' | 'warn' | 'bad';

export interface Row {
  readonly tone: Tone;
  readonly cells: readonly string[];
}

export interface Series {
  readonly name: string;
  readonly values: readonly number[];
}

export interface PanelView {
  readonly title: string;
  readonly chartTitle: string;
  readonly series: readonly Series[];
  readonly columns: readonly string[];
  readonly rows: readonly Row[];
  /** Stands in for rows when there are none, or too many. */
  readonly note: string;
}

export interface View {
  readonly instance: string;
  readonly tone: Tone;
  readonly headline: string;
  readonly findings: readonly string[];
  /** The charts' shared axis, in epoch seconds. */
  readonly times: readonly number[];
  readonly panels: readonly PanelView[];
}
