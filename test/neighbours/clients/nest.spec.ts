import { afterAll, beforeAll, describe, it } from '@jest/globals';
import { Controller, HttpException, Module, type INestMicroservice } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { JwtService } from '@nestjs/jwt';
import {
  ClientProxyFactory,
  GrpcNotFoundException,
  GrpcUnavailableException,
  KafkaRetriableException,
  MessagePattern,
  RpcException,
  Transport,
} from '@nestjs/microservices';
import { WsException } from '@nestjs/websockets';
import { GraphQLError } from 'graphql';
import Joi from 'joi';
import { firstValueFrom, NEVER, timeout } from 'rxjs';
import * as yup from 'yup';
import { z } from 'zod';
import { freePort } from '../../support/free-port.js';
import { expectVerdict, type Verdict } from './support/verdicts.js';

describe("an exception of the app's own", () => {
  const outage = new Error('socket hang up');
  const graphql = (options: object) => new GraphQLError('no', options);
  const withClientCode = Object.assign(new HttpException('no', 400), { code: 14, details: 'no' });

  it.each<[string, Verdict, Error]>([
    ['RpcException', 'ignored', new RpcException('no')],
    ['RpcException with an object', 'ignored', new RpcException({ reason: 'no' })],
    ['RpcException with NOT_FOUND', 'ignored', new RpcException({ code: 5, message: 'no' })],
    ['RpcException with UNAVAILABLE', 'failure', new RpcException({ code: 14, message: 'no' })],
    ['RpcException with 503', 'failure', new RpcException({ statusCode: 503 })],
    ['RpcException around a 404', 'ignored', new RpcException(new HttpException('no', 404))],
    ['RpcException around an outage', 'failure', new RpcException(outage)],
    ['KafkaRetriableException', 'failure', new KafkaRetriableException('no')],
    ['GrpcNotFoundException', 'ignored', new GrpcNotFoundException()],
    ['GrpcUnavailableException', 'failure', new GrpcUnavailableException()],
    ['WsException', 'ignored', new WsException('no')],
    ['WsException with 503', 'failure', new WsException({ status: 503 })],
    ['GraphQLError', 'ignored', graphql({ extensions: { code: 'BAD_USER_INPUT' } })],
    ['GraphQLError with 503', 'failure', graphql({ extensions: { http: { status: 503 } } })],
    [
      'GraphQLError of the server',
      'failure',
      graphql({ extensions: { code: 'INTERNAL_SERVER_ERROR' } }),
    ],
    ['GraphQLError around an outage', 'failure', graphql({ originalError: outage })],
    ["a 400 with a code like a client's", 'ignored', withClientCode],
  ])('%s: %s', (_name, verdict, error) => expectVerdict(verdict, /./, () => Promise.reject(error)));
});

describe('ClientProxy', () => {
  @Controller()
  class Service {
    @MessagePattern('refuse') refuse(answer: string | object) {
      throw new RpcException(answer);
    }
    @MessagePattern('crash') crash() {
      throw new Error('socket hang up');
    }
    @MessagePattern('hang') hang() {
      return NEVER;
    }
    @MessagePattern('nothing') nothing() {}
  }
  @Module({ controllers: [Service] })
  class ServiceModule {}

  const at = (port: number) => ({
    transport: Transport.TCP as const,
    options: { host: '127.0.0.1', port },
  });
  let port: number;
  let service: INestMicroservice;
  beforeAll(async () => {
    port = await freePort();
    service = await NestFactory.createMicroservice(ServiceModule, { ...at(port), logger: false });
    await service.listen();
  });
  afterAll(() => service.close());

  function send(pattern: string, data: unknown = {}, to = port, timeoutMs = 30_000) {
    const client = ClientProxyFactory.create(at(to));
    return firstValueFrom(client.send(pattern, data).pipe(timeout(timeoutMs))).finally(() =>
      client.close(),
    );
  }

  it.each<[unknown, Verdict]>([
    ['no such order', 'ignored'],
    [{ statusCode: 404, message: 'no such order' }, 'ignored'],
    [{ code: 5, message: 'no such order' }, 'ignored'],
    [{ code: 409, message: 'order exists' }, 'ignored'],
    [{ code: 14, message: 'orders are down' }, 'failure'],
    [{ status: 'error', statusCode: 503, message: 'orders are down' }, 'failure'],
  ])('RpcException(%j): %s', (answer, verdict) =>
    expectVerdict(verdict, /order/, () => send('refuse', answer)),
  );

  it('a handler that returns nothing to firstValueFrom is ignored', () =>
    expectVerdict('ignored', /no elements/, () => send('nothing')));

  it('a crash, no answer, no handler and no server are failures', async () => {
    await expectVerdict('failure', /Internal server error/, () => send('crash'));
    await expectVerdict('failure', /Timeout/, () => send('hang', {}, port, 200));
    await expectVerdict('failure', /no matching message handler/, () => send('unknown'));
    await expectVerdict('failure', /ECONNREFUSED|closed/, async () =>
      send('crash', {}, await freePort()),
    );
  });
});

const jwt = new JwtService({ secret: 'dummy' });

it.each<[string, RegExp, () => unknown]>([
  ['zod', /expected number/, () => z.number().parse('many')],
  ['Joi', /must be a number/, () => Joi.number().validateAsync('many')],
  ['yup', /must be a `number`/, () => yup.number().validate('many')],
  ['a malformed token', /malformed/, () => jwt.verifyAsync('abc')],
  ['an expired token', /expired/, () => jwt.verifyAsync(jwt.sign({}, { expiresIn: -1 }))],
])('%s is ignored', (_name, sign, work) => expectVerdict('ignored', sign, work));
