import type { Call } from '../core/calls/call.js';
import type { Replica } from './replica.js';

/** What is sent to one URL. */
export interface Outgoing {
  readonly url: string;
  readonly method: string;
  /** With names in lower case. */
  readonly headers: Readonly<Record<string, string>>;
  readonly body: unknown;
}

/** Hears what an attempt's result does not show. */
export interface SendListener {
  onHeaders(headers: object): void;
  onRedirect(status: number): void;
}

/** Sends one attempt, and gives what the caller gets. */
export type Sender = (
  outgoing: Outgoing,
  signal: AbortSignal,
  listener: SendListener,
) => Promise<unknown>;

/** One call of an upstream, through all of its attempts. Function options get it as their argument. */
export class UpstreamRequest {
  /** @internal */
  readonly tried: Replica[] = [];
  /**
   * The URL that may have run a request with an `Idempotency-Key`, and so alone knows that key.
   * @internal
   */
  pinnedTo: Replica | undefined;
  /**
   * Set once a redirect has pointed to its result. A failure after that is of the next request.
   * @internal
   */
  hasRun = false;

  /** @internal */
  constructor(
    /** In capitals. */
    readonly method: string,
    /** Below the base URL, with its query. */
    readonly path: string,
    /** With names in lower case. */
    readonly headers: Readonly<Record<string, string>>,
    readonly body: unknown,
    /** @internal */
    readonly send: Sender,
    /**
     * Set if `path` starts at the origin, and not at the base URL.
     * @internal
     */
    readonly isFromOrigin = false,
  ) {}

  /** @internal */
  static of({ args: [request] }: Call): UpstreamRequest {
    return request as UpstreamRequest;
  }

  get isRead(): boolean {
    return this.method === 'GET' || this.method === 'HEAD' || this.method === 'OPTIONS';
  }

  get hasKey(): boolean {
    return 'idempotency-key' in this.headers;
  }
}
