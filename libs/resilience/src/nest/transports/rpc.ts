import type { ArgumentsHost } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import { CONTEXT_HEADER } from '../../core/calls/propagation.js';
import type { Environment } from '../../core/environment.js';
import { isRefusal, type ResilienceError } from '../../core/errors.js';
import { fieldsOf } from '../../core/failures/error-fields.js';
import { headerOfAnswer } from '../../core/failures/retry-after.js';
import { loadPeer } from '../../core/optional-peer.js';
import { KafkaDelivery } from './kafka.js';
import type { MessageTransport } from './message-state.js';
import { reportLost } from './unattended.js';
import { Rabbit } from './rabbitmq.js';

const RESOURCE_EXHAUSTED = 8;
const DEADLINE_EXCEEDED = 4;
const UNAVAILABLE = 14;
const CODES: Partial<Record<number, number>> = { 429: RESOURCE_EXHAUSTED, 504: DEADLINE_EXCEEDED };

interface Metadata {
  get(key: string): unknown[];
  set(key: string, value: string): void;
}

/** A call of @grpc/grpc-js. */
interface GrpcCall {
  readonly metadata: Metadata;
  readonly cancelled: boolean;
  sendMetadata: unknown;
  getPeer(): string;
  getDeadline(): Date | number;
  once(event: 'cancelled', listener: () => void): unknown;
}

/** Its place among the arguments depends on how the method streams. */
function grpcCallOf(host: ArgumentsHost): GrpcCall | undefined {
  return host
    .getArgs<(GrpcCall | undefined)[]>()
    .find((argument) => typeof argument?.sendMetadata === 'function');
}

function grpcStatus(error: ResilienceError, call: GrpcCall): object {
  const metadata = new (call.metadata.constructor as new () => Metadata)();
  metadata.set('retry-after', `${error.retryAfterSeconds}`);
  return { code: CODES[error.getStatus()] ?? UNAVAILABLE, message: error.message, metadata };
}

export async function rpcTransport(
  environment: Environment,
  modules: ModulesContainer,
): Promise<MessageTransport> {
  const {
    RpcException,
    RmqContext,
    KafkaContext,
    KafkaRetriableException,
    MqttContext,
    NatsContext,
  } = await loadPeer('@nestjs/microservices', 'A message handler');
  const rabbit = new Rabbit(environment, modules);
  const kafkaDeliveries = new WeakMap<object, KafkaDelivery>();
  const contextOf = (host: ArgumentsHost) => host.switchToRpc().getContext<object>();

  /** TCP and Redis have no headers. */
  const headersOf = (context: object): unknown => {
    if (context instanceof RmqContext)
      return fieldsOf(context.getMessage(), 'properties', 'headers');
    if (context instanceof KafkaContext) return fieldsOf(context.getMessage(), 'headers');
    if (context instanceof MqttContext)
      return fieldsOf(context.getPacket(), 'properties', 'userProperties');
    return context instanceof NatsContext ? context.getHeaders() : undefined;
  };

  return {
    claimOf(host) {
      const call = grpcCallOf(host);
      if (!call)
        return {
          header:
            headerOfAnswer({ headers: headersOf(contextOf(host)) }, CONTEXT_HEADER) || undefined,
        };
      return {
        header: call.metadata.get(CONTEXT_HEADER)[0],
        peer: call
          .getPeer()
          .replace(/:\d+$/, '')
          .replace(/^\[|\]$/g, ''),
        leftMs: Math.max(0, Number(call.getDeadline()) - Date.now()),
      };
    },

    senderOf(host, { origin }) {
      const context = contextOf(host);
      if (context instanceof KafkaContext) {
        kafkaDeliveries.set(context, new KafkaDelivery(context, environment.pauses, !!origin));
      }
      const delivery = kafkaDeliveries.get(context);
      const background =
        context instanceof RmqContext ? rabbit.receive(context, !!origin) : delivery?.background;
      // A message's payload is the sender's own word, so it names no user.
      return { request: host.getArgByIndex(0), delivery, background };
    },

    onHangUp(host, listener) {
      const call = grpcCallOf(host);
      // gRPC says so when the client cancels or its deadline passes, and after an answer too.
      if (call?.cancelled) listener();
      else call?.once('cancelled', listener);
    },

    refuse(error, host, plan) {
      const call = grpcCallOf(host);
      if (call) return new RpcException(grpcStatus(error, call));
      const body = { status: 'error', ...(error.getResponse() as object) };
      const context = contextOf(host);
      const kafka = kafkaDeliveries.get(context);
      if (kafka?.background && isRefusal(error)) {
        // By the type of a group's error, kafkajs rejoins the group and spends none of its retries.
        return Object.assign(new KafkaRetriableException(body), { type: kafka.groupError });
      }
      if (context instanceof RmqContext) rabbit.settle(context, error, plan);
      else if (plan?.origin && isRefusal(error)) reportLost(plan.name, error, environment);
      return new RpcException(body);
    },
  };
}
