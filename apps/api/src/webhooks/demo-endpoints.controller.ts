import { Body, Controller, Param, ParseEnumPipe, Put } from '@nestjs/common';
import { ApiBadRequestResponse, ApiOkResponse, ApiOperation, ApiParam } from '@nestjs/swagger';
import { UpstreamChange } from '../payments/demo.controller.js';
import { Endpoints, ENDPOINTS, type EndpointName } from './endpoints.js';

/** Breaks and mends the customers' endpoints. Production mode leaves it out. */
@Controller('demo/endpoints')
export class DemoEndpointsController {
  constructor(private readonly endpoints: Endpoints) {}

  @Put(':name')
  @ApiOperation({ summary: 'Break or mend a webhook endpoint' })
  @ApiParam({ name: 'name', enum: ENDPOINTS })
  @ApiOkResponse({ description: 'Its `mode`, and how many `calls` it has had.' })
  @ApiBadRequestResponse({ description: 'There is no such endpoint or mode.' })
  change(
    @Param('name', new ParseEnumPipe(ENDPOINTS)) name: EndpointName,
    @Body() { mode }: UpstreamChange,
  ) {
    const endpoint = this.endpoints.byName[name];
    endpoint.mode = mode;
    return { mode, calls: endpoint.calls };
  }
}
