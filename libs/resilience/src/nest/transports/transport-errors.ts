import { IntrinsicException } from '@nestjs/common';
import type { Transport } from '../decorators/class-methods.js';
import { ResilienceError } from '../../core/errors.js';
import { loadPeer } from '../../core/optional-peer.js';

type ExceptionClass = new (error: object) => Error;

/** Puts a refusal into the form that each transport passes on to its client. */
export class TransportErrors {
  private readonly exceptions: Partial<Record<string, ExceptionClass>> = {};

  async load(transports: ReadonlySet<Transport>): Promise<void> {
    if (transports.has('ws')) {
      const load = () => import('@nestjs/websockets');
      this.exceptions.ws = (await loadPeer('@nestjs/websockets', 'A gateway', load)).WsException;
    }
    if (transports.has('rpc')) {
      const load = () => import('@nestjs/microservices');
      const loaded = await loadPeer('@nestjs/microservices', 'A message handler', load);
      this.exceptions.rpc = loaded.RpcException;
    }
  }

  convert(error: unknown, transport: string): unknown {
    if (!(error instanceof ResilienceError)) return error;
    const body = error.getResponse() as object;
    const Exception = this.exceptions[transport];
    if (Exception) return new Exception({ status: 'error', ...body });
    // graphql-js copies `extensions`; Nest would give any HttpException an internal error's code.
    const extensions = { code: error.code, status: error.getStatus(), ...body };
    return Object.assign(new IntrinsicException(error.message, { cause: error }), { extensions });
  }
}
