import { Body, Controller, Get, Put } from '@nestjs/common';
import { ApiBadRequestResponse, ApiOkResponse, ApiOperation, ApiProperty } from '@nestjs/swagger';
import { IsIn } from 'class-validator';
import { Upstream, UPSTREAM_MODES, type UpstreamMode } from './upstream.js';

export class UpstreamChange {
  @ApiProperty({ enum: UPSTREAM_MODES })
  @IsIn(UPSTREAM_MODES)
  mode!: UpstreamMode;
}

/** Breaks and mends the upstream. Production mode leaves it out. */
@Controller('demo/upstream')
@ApiOkResponse({ description: 'Its `mode`, and how many `calls` it has had.' })
export class DemoController {
  constructor(private readonly upstream: Upstream) {}

  @Get()
  @ApiOperation({ summary: 'Show the payment provider' })
  show() {
    return { mode: this.upstream.mode, calls: this.upstream.calls };
  }

  @Put()
  @ApiOperation({ summary: 'Break or mend the payment provider' })
  @ApiBadRequestResponse({ description: 'There is no such mode.' })
  change(@Body() { mode }: UpstreamChange) {
    this.upstream.mode = mode;
    return this.show();
  }
}
