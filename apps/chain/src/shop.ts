import { Controller, Get, Module } from '@nestjs/common';
import { ResilienceModule } from 'nestjs-breakwater';
import { Pool } from './pool.js';

@Controller()
class ShopController {
  private readonly pool = new Pool();

  @Get('basket')
  async basket(): Promise<unknown> {
    return { items: await this.pool.query(), total: await this.pool.query() };
  }
}

@Module({ imports: [ResilienceModule.forRoot({ deadline: '1s' })], controllers: [ShopController] })
export class AppModule {}
