import { setTimeout as sleep } from 'node:timers/promises';
import { Body, Controller, Get, NotFoundException, Param, Post } from '@nestjs/common';
import { ApiProperty } from '@nestjs/swagger';
import { IsInt, Max, Min } from 'class-validator';
import { Backpressure, QueueRegistry } from 'nestjs-breakwater';

const ROWS_A_PAGE = 1000;
/** Stands for a slow query, so that a few calls with curl fill the queue. */
const PAGE_MS = 500;

class Export {
  @ApiProperty({ example: 100 })
  @IsInt()
  @Min(1)
  @Max(10_000)
  rows!: number;
}

@Controller('exports')
export class ExportsController {
  constructor(private readonly queues: QueueRegistry) {}

  // The module makes this queue durable when it has Redis.
  @Post()
  @Backpressure({ name: 'exports', concurrency: 2, maxDepth: 10, respond: 'accepted' })
  async create(@Body() { rows }: Export) {
    const pages = Math.ceil(rows / ROWS_A_PAGE);
    await sleep(pages * PAGE_MS);
    return { rows, pages };
  }

  @Get(':id')
  async find(@Param('id') id: string) {
    const job = await this.queues.get('exports').job(id);
    if (!job) throw new NotFoundException('No such export');
    return job;
  }
}
