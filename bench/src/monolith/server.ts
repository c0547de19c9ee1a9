// An ordinary Nest app on Express, whose requests each make some queries through one pg pool.
import 'reflect-metadata';
import { createRequire } from 'node:module';
import { Controller, Get, ServiceUnavailableException } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { bulkhead } from 'cockatiel';
import helmet from 'helmet';
import { Priority, ResilienceModule } from 'nestjs-breakwater';
import { PATIENCE_MS, stockOf, type Shape } from '../chain/shape.js';
import { obey } from '../process.js';

const { Pool } = createRequire(import.meta.url)('pg') as {
  Pool: new (options: object) => { query(text: string): Promise<unknown> };
};

export type MonolithContender = 'ours' | 'nothing' | 'pool timeout' | 'cockatiel';

const commands = {
  async open({
    contender,
    host,
    shape,
  }: {
    contender: MonolithContender;
    host: string;
    shape: Shape;
  }) {
    const connectionTimeoutMillis = contender === 'pool timeout' ? PATIENCE_MS / 4 : 0;
    const pool = new Pool({
      host,
      user: 'shop',
      database: 'postgres',
      max: shape.concurrency,
      connectionTimeoutMillis,
    });
    // Checkouts pass it by, and a longer queue would make the others late.
    const slots = bulkhead(shape.concurrency, shape.concurrency / 2);
    const order = async (): Promise<unknown> => {
      for (let call = 0; call < shape.calls; call++)
        await pool.query(`select pg_sleep(${shape.queryMs / 1000})`);
      return stockOf(shape);
    };
    const refuse = (): never => {
      throw new ServiceUnavailableException();
    };
    const asCheckout = contender === 'ours' ? Priority('high') : () => undefined;

    @Controller()
    class Shop {
      @Get('browse') browse() {
        return contender === 'cockatiel' ? slots.execute(order).catch(refuse) : order();
      }
      @Get('checkout') @asCheckout checkout() {
        return order();
      }
    }
    const imports =
      contender === 'ours' ? [ResilienceModule.forRoot({ deadline: PATIENCE_MS })] : [];
    const app = await NestFactory.create(
      { module: class {}, imports, controllers: [Shop] },
      { logger: false },
    );
    await app.use(helmet()).listen(0, '127.0.0.1');
    return app.getUrl();
  },
};

export type MonolithCommands = typeof commands;
obey(commands);
