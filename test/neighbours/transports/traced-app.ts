// An app under the tracing agent that AGENT names. It runs in a process of its own, since an agent
// changes modules as they load.
import { createRequire } from 'node:module';
import { Socket } from 'node:net';

// Its settings name only the sink. Should a later version look elsewhere, it is stopped and seen.
const contacted = new Set<string>();
const { connect } = Socket.prototype;
Socket.prototype.connect = function (...args) {
  const { host, port } = args.flat()[0];
  contacted.add(`${host}:${port}`);
  const isSink = `${host}:${port}` === process.env.SINK;
  return isSink ? connect.apply(this, args) : this.destroy(new Error('This test is offline'));
};

const agent = createRequire(import.meta.url)(process.env.AGENT);
if (process.env.AGENT === 'dd-trace') agent.init();
const isTraced = () =>
  Boolean(agent.scope ? agent.scope().active() : agent.getTraceMetadata().traceId);

const { Controller, Get, Module, Post, UnauthorizedException } = await import('@nestjs/common');
const { NestFactory } = await import('@nestjs/core');
const { ExpressAdapter } = await import('@nestjs/platform-express');
const { FastifyAdapter } = await import('@nestjs/platform-fastify');
const { RateLimit, ResilienceModule, SkipRateLimit } = await import('nestjs-breakwater');

const once = { limit: 1, window: '1h' };

@Controller()
class Routes {
  @Get('traced') @SkipRateLimit() traced() {
    return { isTraced: isTraced(), contacted: [...contacted] };
  }
  @Get('items/free') @SkipRateLimit() free() {}
  @Get('items/:id') @RateLimit(once) item() {}
  @Get('mine') @RateLimit({ ...once, key: 'user' }) mine() {}
  @Get('private') @RateLimit(once) signedIn() {}
  @Post('upload') @RateLimit({ ...once, limit: 0 }) upload() {}
  @Get('plain') plain() {}
}

@Module({
  imports: [ResilienceModule.forRoot({ globalRateLimit: { limit: 2, window: '1h' } })],
  controllers: [Routes],
})
class AppModule {
  configure(consumer) {
    const refuse = (_request, _response, next) => next(new UnauthorizedException());
    consumer.apply(refuse).forRoutes('private');
  }
}

const urls = {};
for (const adapter of [new ExpressAdapter(), new FastifyAdapter()]) {
  const app = await NestFactory.create(AppModule, adapter, { logger: false });
  app.enableCors();
  await app.listen(0, '127.0.0.1');
  urls[adapter.getType()] = await app.getUrl();
}
process.on('disconnect', () => process.exit());
process.send(urls);
