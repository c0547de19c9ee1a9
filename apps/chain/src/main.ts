// Starts the shop, or one service of the chain: client → gateway → orders → inventory.
import { Logger, type Type } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';

const SERVICES = ['shop', 'gateway', 'orders', 'inventory'];
const { SERVICE = '', PORT = '3000' } = process.env;
if (!SERVICES.includes(SERVICE)) throw new Error(`Set SERVICE to one of ${SERVICES.join(', ')}.`);

const { AppModule } = (await import(`./${SERVICE}.js`)) as { AppModule: Type };
const app = await NestFactory.create(AppModule);
await app.listen(PORT, '127.0.0.1');
new Logger('Chain').log(`Listening on ${await app.getUrl()} as ${SERVICE}.`);
