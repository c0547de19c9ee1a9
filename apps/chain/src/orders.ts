import { Controller, Get, Module } from '@nestjs/common';
import { ResilienceModule, UpstreamRegistry } from 'nestjs-breakwater';
import type { Stock } from './inventory.js';

const BASKET = ['anchor', 'buoy', 'rope'];

@Controller()
class OrdersController {
  constructor(private readonly upstreams: UpstreamRegistry) {}

  /** It needs all three answers, so a quote that fails at the last has wasted two queries. */
  @Get('quote')
  async quote(): Promise<Stock[]> {
    const inventory = this.upstreams.get('inventory');
    const lines: Stock[] = [];
    for (const item of BASKET) lines.push(await inventory.json<Stock>(`/stock/${item}`));
    return lines;
  }
}

@Module({
  imports: [
    ResilienceModule.forRoot({
      trustCallers: ['loopback'],
      trustProxy: false,
      upstreams: { inventory: { url: process.env.INVENTORY_URL, propagate: true, hedge: true } },
    }),
  ],
  controllers: [OrdersController],
})
export class AppModule {}
