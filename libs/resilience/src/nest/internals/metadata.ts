// What Nest's decorators leave on classes and methods.
import { RequestMethod } from '@nestjs/common';
import {
  RESPONSE_PASSTHROUGH_METADATA,
  ROUTE_ARGS_METADATA,
  SSE_METADATA,
} from '@nestjs/common/constants.js';
import { RouteParamtypes } from '@nestjs/common/enums/route-paramtypes.enum.js';
import type { Method } from '../../core/calls/method-runner.js';

export type Transport = 'http' | 'rpc' | 'ws' | 'graphql';

const GRAPHQL_ROOTS: unknown[] = ['Query', 'Mutation', 'Subscription'];
const READS: unknown[] = [RequestMethod.GET, RequestMethod.HEAD, RequestMethod.OPTIONS];
const { REQUEST, RESPONSE, NEXT } = RouteParamtypes;

/** The transports through which Nest calls a method, with guards around it. */
export function transportsOf(method: Method): Transport[] {
  const has = (key: string): boolean => Reflect.hasMetadata(key, method);
  const transports: Transport[] = [];
  if (has('path') && has('method')) transports.push('http');
  if (has('microservices:handler_type')) transports.push('rpc');
  if (has('websockets:message_mapping')) transports.push('ws');
  // By default Nest runs no guard for a field resolver, so that is treated as a plain method.
  const graphqlType: unknown = Reflect.getMetadata('graphql:resolver_type', method);
  if (GRAPHQL_ROOTS.includes(graphqlType) && !has('graphql:resolve_property')) {
    transports.push('graphql');
  }
  return transports;
}

/** Whether a handler only reads. A message's handler does not say. */
export function accessOf(method: Method): 'read' | 'write' | undefined {
  const transports = transportsOf(method);
  if (transports.includes('http')) {
    return READS.includes(Reflect.getMetadata('method', method)) ? 'read' : 'write';
  }
  if (!transports.includes('graphql')) return undefined;
  return Reflect.getMetadata('graphql:resolver_type', method) === 'Mutation' ? 'write' : 'read';
}

export function isEventStream(method: object): boolean {
  return Reflect.getMetadata(SSE_METADATA, method) === true;
}

export function isGateway(owner: object): boolean {
  return Reflect.hasMetadata('websockets:is_gateway', owner);
}

export function takesHttpObjects(owner: object, key: string): boolean {
  return takesAny(owner, key, [REQUEST, RESPONSE, NEXT]);
}

export function takesResponse(owner: object, key: string): boolean {
  return takesAny(owner, key, [RESPONSE, NEXT]);
}

/** Whether Nest leaves the answer to the handler, and drops what that returns. */
export function answersByHand(owner: object, key: string): boolean {
  return (
    takesResponse(owner, key) && !Reflect.getMetadata(RESPONSE_PASSTHROUGH_METADATA, owner, key)
  );
}

function takesAny(owner: object, key: string, types: RouteParamtypes[]): boolean {
  const parameters = Reflect.getMetadata(ROUTE_ARGS_METADATA, owner, key) as object | undefined;
  return Object.keys(parameters ?? {}).some((id) =>
    types.some((type) => id.startsWith(`${type}:`)),
  );
}
