import { Controller, Get } from '@nestjs/common';
import { ApiOperation } from '@nestjs/swagger';
import { HealthCheck, HealthCheckService } from '@nestjs/terminus';
import { ResilienceHealthIndicator } from 'nestjs-breakwater/health';

@Controller('health')
export class HealthController {
  constructor(
    private readonly health: HealthCheckService,
    private readonly resilience: ResilienceHealthIndicator,
  ) {}

  @Get('live')
  @ApiOperation({ summary: 'Say that the process is alive' })
  @HealthCheck()
  live() {
    return this.health.check([]);
  }

  @Get('ready')
  @ApiOperation({ summary: 'Say whether this instance should get traffic' })
  @HealthCheck()
  ready() {
    return this.health.check([() => this.resilience.check()]);
  }
}
