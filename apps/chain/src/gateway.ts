import { Controller, Get, Module } from '@nestjs/common';
import { Priority, ResilienceModule, UpstreamRegistry } from 'nestjs-breakwater';

@Controller()
class GatewayController {
  constructor(private readonly upstreams: UpstreamRegistry) {}

  @Get('basket')
  basket(): Promise<unknown> {
    return this.upstreams.get('orders').json('/quote');
  }

  /** The same call, but it goes first in every queue down the chain. */
  @Get('checkout')
  @Priority('high')
  checkout(): Promise<unknown> {
    return this.upstreams.get('orders').json('/quote');
  }
}

@Module({
  imports: [
    // It faces the public, so it believes no caller.
    ResilienceModule.forRoot({
      deadline: '2s',
      upstreams: { orders: { url: process.env.ORDERS_URL, propagate: true } },
    }),
  ],
  controllers: [GatewayController],
})
export class AppModule {}
