import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Get, Module, Param } from '@nestjs/common';
import { Backpressure, ResilienceModule } from 'nestjs-breakwater';

export interface Stock {
  item: string;
  left: number;
}

@Controller()
class InventoryController {
  private queries = 0;

  /** Each replica has two connections to the database. No other service is told of that. */
  @Get('stock/:item')
  @Backpressure({ concurrency: 2 })
  async stock(@Param('item') item: string): Promise<Stock> {
    this.queries++;
    await sleep(100); // This stands for a query, which cannot be cancelled.
    return { item, left: 12 };
  }

  /** Lets the drill see how much of the database's work was wasted. */
  @Get('queries')
  countQueries(): { queries: number } {
    return { queries: this.queries };
  }
}

@Module({
  imports: [ResilienceModule.forRoot({ trustCallers: ['loopback'], trustProxy: false })],
  controllers: [InventoryController],
})
export class AppModule {}
