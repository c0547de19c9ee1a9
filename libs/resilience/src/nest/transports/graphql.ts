import type { IncomingHttpHeaders } from 'node:http';
import { IntrinsicException } from '@nestjs/common';
import { RequestState } from './http/request-state.js';
import type { MessageTransport } from './message-state.js';

/** The places where GraphQL drivers keep the request. */
interface GraphqlContext {
  req?: GraphqlContext;
  request?: GraphqlContext;
  reply?: GraphqlContext;
  extra?: GraphqlContext;
  socket?: { remoteAddress?: string };
  headers?: IncomingHttpHeaders;
  user?: unknown;
}

export const graphqlTransport: MessageTransport = {
  senderOf(host) {
    const context = host.getArgByIndex<GraphqlContext | undefined>(2);
    const given = context?.req ?? context?.request ?? context?.reply?.request ?? context;
    // For a subscription, graphql-ws keeps the opening request under `extra`.
    const extra = given?.extra ?? context?.extra;
    const request = extra?.request ?? given;
    return {
      request,
      peer: request?.socket?.remoteAddress,
      headers: request?.headers,
      holders: [request, given, extra, context],
      http: RequestState.of(request),
    };
  },

  refuse(error) {
    // graphql-js copies `extensions`; Nest would give any HttpException an internal error's code.
    const body = error.getResponse() as object;
    const extensions = { code: error.code, status: error.getStatus(), ...body };
    return Object.assign(new IntrinsicException(error.message, { cause: error }), { extensions });
  },
};
