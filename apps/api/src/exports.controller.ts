import { setTimeout as sleep } from 'node:timers/promises';
import { Body, Controller, Get, NotFoundException, Param, Post, Req } from '@nestjs/common';
import {
  ApiBadRequestResponse,
  ApiNotFoundResponse,
  ApiOkResponse,
  ApiOperation,
  ApiProperty,
  ApiSecurity,
} from '@nestjs/swagger';
import { IsInt, Max, Min } from 'class-validator';
import { Backpressure, QueueRegistry } from 'nestjs-breakwater';
import { Identified, ownerOf, type CallerRequest } from './auth/identify.guard.js';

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
@Identified()
@ApiSecurity({})
export class ExportsController {
  constructor(private readonly queues: QueueRegistry) {}

  // The module makes this queue durable when it has Redis.
  @Post()
  @ApiOperation({ summary: 'Start an export' })
  @ApiBadRequestResponse({ description: '`rows` is not a whole number from 1 to 10,000.' })
  @Backpressure({
    name: 'exports',
    concurrency: 2,
    maxDepth: 10,
    respond: 'accepted',
    owner: ownerOf,
    keep: { age: '1h', count: 300 },
  })
  async create(@Body() { rows }: Export) {
    const pages = Math.ceil(rows / ROWS_A_PAGE);
    await sleep(pages * PAGE_MS);
    return { rows, pages };
  }

  @Get(':id')
  @ApiOperation({ summary: 'Show an export' })
  @ApiOkResponse({ description: 'Its `state`, and its `result` once it has one.' })
  @ApiNotFoundResponse({ description: "The export is unknown, too old or another caller's." })
  async find(@Param('id') id: string, @Req() request: CallerRequest) {
    const job = await this.queues.get('exports').job(id, { owner: ownerOf(request) });
    if (!job) throw new NotFoundException('No such export');
    return job;
  }
}
