import { Logger } from '@nestjs/common';
import { enableGracefulShutdown } from 'nestjs-breakwater';
import { readConfig } from './config.js';
import { createApp } from './create-app.js';

const logger = new Logger('Sample');

try {
  const config = readConfig(process.env);
  const app = await createApp(config);
  enableGracefulShutdown(app);
  await app.listen(config.port, config.host);
  const store = config.redisUrl ? 'Redis' : 'memory';
  logger.log(`Listening on ${await app.getUrl()} with state in ${store}. See /docs.`);
} catch (error) {
  logger.error(`Cannot start: ${(error as Error).message}`);
  process.exit(1);
}
