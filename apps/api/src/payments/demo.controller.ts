import { Body, Controller, Get, Put } from '@nestjs/common';
import { ApiProperty } from '@nestjs/swagger';
import { IsIn } from 'class-validator';
import { Upstream, UPSTREAM_MODES, type UpstreamMode } from './upstream.js';

class UpstreamChange {
  @ApiProperty({ enum: UPSTREAM_MODES })
  @IsIn(UPSTREAM_MODES)
  mode!: UpstreamMode;
}

/** Breaks and mends the upstream. Production mode leaves it out. */
@Controller('demo/upstream')
export class DemoController {
  constructor(private readonly upstream: Upstream) {}

  @Get()
  show() {
    return { mode: this.upstream.mode, calls: this.upstream.calls };
  }

  @Put()
  change(@Body() { mode }: UpstreamChange) {
    this.upstream.mode = mode;
    return this.show();
  }
}
