import { Readable } from 'node:stream';
import { StreamableFile } from '@nestjs/common';
import type { CallContext, CallRequest } from '../../../core/calls/call.js';
import type { Cancellation } from '../../../core/calls/cancellation.js';
import type { Exchange } from './exchange.js';
import { rawResponse, type Response } from './messages.js';

/** What a route's own call takes from its request. */
export class RouteContext implements CallContext, CallRequest {
  readonly entry: object | undefined;
  readonly cancellation: Cancellation | undefined;

  constructor(
    private readonly exchange: Exchange,
    private readonly response: Response,
  ) {
    const { handler, answersAccepted } = exchange.plan;
    this.entry = handler;
    this.cancellation = answersAccepted ? undefined : exchange.cancellation();
  }

  get request(): CallRequest {
    return this;
  }

  get hasResponded(): boolean {
    return rawResponse(this.response).headersSent;
  }

  args(): readonly unknown[] {
    return this.exchange.args();
  }

  streaming(result: unknown): Promise<unknown> | undefined {
    const response = rawResponse(this.response);
    const isStream = result instanceof StreamableFile || result instanceof Readable;
    if (!isStream && !this.exchange.plan.takesResponse) return undefined;
    if (response.writableEnded) return undefined;
    return new Promise((resolve) => {
      response.once('close', resolve);
      this.cancellation?.onCancel(resolve);
    });
  }
}
