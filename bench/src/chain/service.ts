// One service of the chain. Each scene gets a new Nest app, so nothing that was learnt carries over.
import 'reflect-metadata';
import { EventEmitter, once } from 'node:events';
import type { ServerResponse } from 'node:http';
import { connect } from 'node:net';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  applyDecorators,
  Controller,
  createParamDecorator,
  Get,
  Param,
  Post,
  Query,
  type INestApplication,
  type Type,
} from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import type { Place, Protection, Send } from './contenders/contender.js';
import { CONTENDERS, type ContenderName } from './contenders/index.js';
import { obey } from '../process.js';
import { seededRandom, stockOf } from './shape.js';

export interface Setup extends Place {
  contender: ContenderName;
  databasePort: number;
  seed: number;
  /** 0 for a free one. */
  port: number;
}

/** What goes wrong in a share of a replica's calls. It happens in the handler, which has a slot. */
export interface Trouble {
  share: number;
  lateMs?: number;
  fails?: boolean;
}

let app: INestApplication | undefined;
let trouble: Trouble | undefined;

const HangUp = createParamDecorator((_data, context): AbortSignal => {
  const reply = context.switchToHttp().getResponse<ServerResponse & { raw?: ServerResponse }>();
  const response = reply.raw ?? reply;
  const hangUp = new AbortController();
  response.once('close', () => {
    if (!response.writableEnded) hangUp.abort();
  });
  return hangUp.signal;
});

function connectToDatabase(port: number): () => Promise<unknown> {
  const socket = connect({ port, host: '127.0.0.1', noDelay: true });
  const answers = new EventEmitter().setMaxListeners(0);
  createInterface(socket).on('line', (query) => answers.emit(query));
  let queries = 0;
  return () => {
    socket.write(`${++queries}\n`);
    return once(answers, String(queries));
  };
}

function inventory({ databasePort, seed }: Setup, protection: Protection): Type {
  const query = connectToDatabase(databasePort);
  const random = seededRandom(seed);

  async function count(item: number): Promise<unknown> {
    if (trouble && random() < trouble.share) {
      if (trouble.fails) throw new Error('This replica is broken.');
      await sleep(trouble.lateMs);
    }
    await query();
    return { item };
  }

  @Controller()
  class Inventory {
    @Get('stock/:item')
    @applyDecorators(...(protection.onStock ?? []))
    async stock(@Param('item') item: string, @HangUp() signal: AbortSignal): Promise<unknown> {
      const work = () => count(Number(item));
      return protection.admit ? protection.admit(work, signal) : work();
    }
  }
  return Inventory;
}

/** Each call says in its query what it is for, since that is how a proxy can know a checkout. */
function caller({ role, shape }: Setup, protection: Protection, send: Send): Type {
  const [method, Route] = shape.post ? (['POST', Post] as const) : (['GET', Get] as const);
  const passOn = (purpose: string, signal: AbortSignal) =>
    send({ method, path: `/order?for=${purpose}`, signal });

  @Controller()
  class Gateway {
    @Route('browse')
    async browse(@HangUp() signal: AbortSignal): Promise<unknown> {
      return passOn('browse', signal);
    }

    @Route('checkout')
    @applyDecorators(...(protection.onCheckout ?? []))
    async checkout(@HangUp() signal: AbortSignal): Promise<unknown> {
      return passOn('checkout', signal);
    }
  }

  @Controller()
  class Orders {
    @Route('order')
    async order(@Query('for') purpose: string, @HangUp() signal: AbortSignal): Promise<unknown> {
      if (role === 'relay') return passOn(purpose, signal);
      const read = ({ item }: { item: number }) =>
        send({ method: 'GET', path: `/stock/${item}?for=${purpose}`, signal });
      if (shape.parallel) return Promise.all(stockOf(shape).map(read));
      const stock = [];
      for (const line of stockOf(shape)) stock.push(await read(line));
      return stock;
    }
  }

  return role === 'gateway' ? Gateway : Orders;
}

const commands = {
  /** Gives the new app's URL. */
  async open(setup: Setup): Promise<string> {
    await app?.close();
    trouble = undefined;
    const protection: Protection = CONTENDERS[setup.contender](setup);
    let send: Send;
    const controller =
      setup.role === 'inventory'
        ? inventory(setup, protection)
        : caller(setup, protection, (request) => send(request));
    app = await NestFactory.create(
      { module: class {}, imports: protection.imports ?? [], controllers: [controller] },
      setup.shape.express ? new ExpressAdapter() : new FastifyAdapter(),
      { logger: false, forceCloseConnections: true },
    );
    await app.init();
    if (setup.role !== 'inventory') send = protection.client(app);
    await app.listen(setup.port, '127.0.0.1');
    return app.getUrl();
  },

  suffer(from: Trouble): void {
    trouble = from;
  },
};

export type ServiceCommands = typeof commands;
obey(commands);
