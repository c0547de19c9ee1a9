import { ValidationPipe, type INestApplication } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { documentRefusals } from 'nestjs-breakwater/swagger';
import { AppModule } from './app.module.js';
import type { Config } from './config.js';

export async function createApp(config: Config): Promise<INestApplication> {
  const adapter = config.adapter === 'fastify' ? new FastifyAdapter() : new ExpressAdapter();
  const app = await NestFactory.create(AppModule.forRoot(config), adapter);
  app.useGlobalPipes(new ValidationPipe({ whitelist: true }));

  const about = new DocumentBuilder()
    .setTitle('nestjs-breakwater sample')
    .setDescription(
      'Callers are anonymous, members with a token from `/auth/login`, or premium with the API key.',
    )
    .addBearerAuth()
    .addApiKey({ type: 'apiKey', in: 'header', name: 'x-api-key' }, 'apiKey')
    .build();
  const document = documentRefusals(app, () => SwaggerModule.createDocument(app, about));
  SwaggerModule.setup('docs', app, document);
  return app;
}
