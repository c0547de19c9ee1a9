import type { ArgumentsHost } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import type { Environment } from '../../../core/environment.js';
import { isRefusal } from '../../../core/errors.js';
import { loadPeer } from '../../../core/optional-peer.js';
import type { MessageTransport } from '../message-state.js';
import { reportLost } from '../unattended.js';
import { grpcCallOf, grpcStatus, onGrpcCancelled } from './grpc.js';
import { RabbitRequeue } from './rabbitmq.js';

export async function rpcTransport(
  environment: Environment,
  modules: ModulesContainer,
): Promise<MessageTransport> {
  const load = () => import('@nestjs/microservices');
  const { RpcException, RmqContext, KafkaContext, KafkaRetriableException } = await loadPeer(
    '@nestjs/microservices',
    'A message handler',
    load,
  );
  const rabbit = new RabbitRequeue(environment, modules);
  const deliveryOf = (host: ArgumentsHost): unknown => host.switchToRpc().getContext();

  return {
    senderOf(host, { origin }) {
      const delivery = deliveryOf(host);
      if (origin && delivery instanceof RmqContext) rabbit.watch(delivery);
      // A message's payload is the sender's own word, so it names no user.
      return { request: host.getArgByIndex(0) };
    },

    onHangUp(host, listener) {
      const call = grpcCallOf(host);
      if (call) onGrpcCancelled(call, listener);
    },

    refuse(error, host, plan) {
      const call = grpcCallOf(host);
      if (call) return new RpcException(grpcStatus(error, call));
      const body = { status: 'error', ...(error.getResponse() as object) };
      if (plan?.origin && isRefusal(error)) {
        const delivery = deliveryOf(host);
        if (delivery instanceof KafkaContext) return new KafkaRetriableException(body);
        const goesBack = delivery instanceof RmqContext && rabbit.requeue(delivery, error);
        if (!goesBack) reportLost(plan.name, error, environment);
      }
      return new RpcException(body);
    },
  };
}
