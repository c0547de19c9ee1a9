import {
  Body,
  ConflictException,
  Controller,
  Delete,
  Get,
  HttpCode,
  NotFoundException,
  Param,
  Post,
  Req,
} from '@nestjs/common';
import {
  ApiAcceptedResponse,
  ApiBadRequestResponse,
  ApiConflictResponse,
  ApiNotFoundResponse,
  ApiOkResponse,
  ApiOperation,
  ApiProperty,
  ApiPropertyOptional,
  ApiSecurity,
} from '@nestjs/swagger';
import { IsIn, IsInt, IsOptional, Length, Max, Min } from 'class-validator';
import { QueueRegistry } from 'nestjs-breakwater';
import { Identified, ownerOf, type CallerRequest } from '../auth/identify.guard.js';
import { ENDPOINTS, type EndpointName } from './endpoints.js';
import { WebhooksService } from './webhooks.service.js';

const NOT_FOUND = "The webhook is unknown, too old or another caller's.";

class Webhook {
  @ApiProperty({ enum: ENDPOINTS })
  @IsIn(ENDPOINTS)
  endpoint!: EndpointName;

  @ApiProperty({ example: 'order.paid' })
  @Length(1, 100)
  event!: string;

  @ApiPropertyOptional({ example: 0 })
  @IsOptional()
  @IsInt()
  @Min(0)
  @Max(3600)
  delaySeconds?: number;
}

@Controller('webhooks')
@Identified()
@ApiSecurity({})
export class WebhooksController {
  constructor(
    private readonly webhooks: WebhooksService,
    private readonly queues: QueueRegistry,
  ) {}

  @Post()
  @HttpCode(202)
  @ApiOperation({ summary: 'Send a webhook' })
  @ApiAcceptedResponse({ description: 'Its `jobId`, also while the endpoint is down.' })
  @ApiBadRequestResponse({ description: 'The endpoint, event or delay is not valid.' })
  send(@Body() { endpoint, event, delaySeconds }: Webhook, @Req() request: CallerRequest) {
    return this.webhooks.deliver({ owner: ownerOf(request), endpoint, event, delaySeconds });
  }

  @Get(':id')
  @ApiOperation({ summary: 'Show a webhook' })
  @ApiOkResponse({ description: 'Its `state`, `attempts`, `progress` and `nextRunAt`.' })
  @ApiNotFoundResponse({ description: NOT_FOUND })
  async find(@Param('id') id: string, @Req() request: CallerRequest) {
    const job = await this.queues.get('webhooks').job(id, { owner: ownerOf(request) });
    if (!job) throw new NotFoundException('No such webhook');
    return job;
  }

  @Delete(':id')
  @ApiOperation({ summary: 'Cancel a webhook' })
  @ApiOkResponse({ description: 'The cancelled webhook.' })
  @ApiNotFoundResponse({ description: NOT_FOUND })
  @ApiConflictResponse({ description: 'It has ended already.' })
  async cancel(@Param('id') id: string, @Req() request: CallerRequest) {
    await this.queues.get('webhooks').cancel(id, { owner: ownerOf(request) });
    const job = await this.find(id, request);
    if (job.state !== 'cancelled') throw new ConflictException('The webhook has ended already');
    return job;
  }
}
