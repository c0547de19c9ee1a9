import type { IncomingHttpHeaders } from 'node:http';
import type { ExecutionContext } from '@nestjs/common';
import type { RateLimits } from '../../policies/rate-limit/rate-limits.js';
import { StagedLedger, type StagedRules } from '../../policies/rate-limit/rules/staged-rules.js';
import type { Subject } from '../../policies/rate-limit/rules/subject.js';
import type { ClientAddress } from './http/client-address.js';

/** Where the HTTP server leaves a WebSocket's opening request, which `ws` does not keep. */
export const UPGRADE_REQUEST = Symbol('upgradeRequest');

/** The places where GraphQL drivers and WebSocket libraries keep the caller. All are optional. */
interface Carrier {
  req?: Carrier;
  request?: Carrier;
  reply?: Carrier;
  extra?: Carrier;
  data?: Carrier;
  handshake?: Carrier;
  socket?: Carrier;
  _socket?: Carrier;
  [UPGRADE_REQUEST]?: Carrier;
  headers?: IncomingHttpHeaders;
  address?: unknown;
  remoteAddress?: string;
  user?: unknown;
}

interface Caller {
  /** The first argument of function options. */
  request: unknown;
  peer?: string | undefined;
  headers?: IncomingHttpHeaders | undefined;
  /** The objects on which the app may have put `user`. */
  holders: (Carrier | undefined)[];
}

function graphqlCaller(context: Carrier | undefined): Caller {
  const given = context?.req ?? context?.request ?? context?.reply?.request ?? context;
  // For a subscription, graphql-ws keeps the opening request under `extra`.
  const extra = given?.extra ?? context?.extra;
  const request = extra?.request ?? given;
  return {
    request,
    peer: request?.socket?.remoteAddress,
    headers: request?.headers,
    holders: [request, given, extra, context],
  };
}

function socketCaller(client: Carrier): Caller {
  const { handshake, _socket: socket } = client;
  const request = handshake ?? client.request ?? socket?.[UPGRADE_REQUEST];
  return {
    request: client,
    peer: typeof handshake?.address === 'string' ? handshake.address : socket?.remoteAddress,
    headers: request?.headers,
    holders: [client, client.data, request, client.request],
  };
}

function callerOf(context: ExecutionContext): Caller {
  const type = context.getType<string>();
  if (type === 'graphql') return graphqlCaller(context.getArgByIndex<Carrier | undefined>(2));
  if (type === 'ws') return socketCaller(context.getArgByIndex<Carrier>(0));
  // A message's payload is the sender's own word, so it names no user.
  return { request: context.getArgByIndex(0), holders: [] };
}

/** One call of a GraphQL resolver, a WebSocket handler or a message handler. */
export class MessageCall implements Subject {
  readonly ledger: StagedLedger;
  private readonly caller: Caller;

  constructor(
    private readonly context: ExecutionContext,
    rules: StagedRules,
    rateLimits: RateLimits,
    private readonly clientAddress: ClientAddress,
  ) {
    this.ledger = new StagedLedger(rateLimits, this, rules);
    this.caller = callerOf(context);
  }

  args(): readonly unknown[] {
    return [this.caller.request, this.context];
  }

  address(): string | undefined {
    return this.clientAddress.of(this.caller.peer, this.caller.headers ?? {});
  }

  user(): unknown {
    return this.caller.holders.find((holder) => holder?.user)?.user;
  }

  header(name: string): unknown {
    return this.caller.headers?.[name];
  }
}
