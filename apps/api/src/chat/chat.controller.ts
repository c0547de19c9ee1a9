import { Body, Controller, Get, Header, HttpCode, Post, Req } from '@nestjs/common';
import {
  ApiBadGatewayResponse,
  ApiBadRequestResponse,
  ApiOkResponse,
  ApiOperation,
  ApiProperty,
  ApiUnauthorizedResponse,
} from '@nestjs/swagger';
import { IsString, Length } from 'class-validator';
import { Backpressure, RateLimit, RateLimiter } from 'nestjs-breakwater';
import { Identified } from '../auth/identify.guard.js';
import { AssistantService } from './assistant.service.js';
import { PlanGuard, PLANS, type TenantRequest } from './plan.guard.js';
import { PROVIDER_LIMITS, type Piece } from './provider.js';

const TIERS = Object.entries(PLANS).map(
  ([tier, { chatsAMinute, streams, tokensAMonth }]) =>
    `- ${tier}: ${chatsAMinute} chats a minute, ${streams} at once, ${tokensAMonth} tokens a month`,
);

class Chat {
  @ApiProperty({ example: 'Is the harbour calm today?' })
  @IsString()
  @Length(1, 2000)
  prompt!: string;
}

@Controller()
@Identified(PlanGuard)
@ApiUnauthorizedResponse({ description: 'There is no valid token or API key.' })
export class ChatController {
  constructor(
    private readonly assistant: AssistantService,
    private readonly limiter: RateLimiter,
  ) {}

  @Post('chat')
  @HttpCode(200)
  @Header('content-type', 'application/x-ndjson')
  @ApiOperation({ summary: 'Stream a reply', description: TIERS.join('\n') })
  @ApiOkResponse({ description: 'A line of JSON for each token: `{"text":"Is","tokens":1}`.' })
  @ApiBadRequestResponse({ description: 'The prompt is missing or too long.' })
  @ApiBadGatewayResponse({ description: 'The provider failed.' })
  @RateLimit(
    {
      name: 'chats',
      key: 'user',
      limit: ({ plan }: TenantRequest) => plan.chatsAMinute,
      window: '1m',
    },
    // Reserves the longest reply, and corrects that by the last line sent, however the reply ends.
    {
      name: 'tokens',
      key: 'user',
      limit: ({ plan }: TenantRequest) => plan.tokensAMonth,
      window: { calendar: 'month' },
      cost: PROVIDER_LIMITS.tokensAReply,
      actualCost: (lastLine: string) => (JSON.parse(lastLine) as Piece).tokens,
    },
  )
  @Backpressure({
    name: 'streams',
    key: ({ user }: TenantRequest) => user.id,
    concurrency: ({ plan }: TenantRequest) => plan.streams,
    maxDepth: 0,
    shared: true,
  })
  async *chat(@Req() { user }: TenantRequest, @Body() { prompt }: Chat) {
    for await (const piece of this.assistant.complete(user.id, prompt)) {
      yield `${JSON.stringify(piece)}\n`;
    }
  }

  @Get('usage')
  @ApiOperation({ summary: "Show this month's tokens" })
  @ApiOkResponse({ description: 'The tokens `used` and `remaining`, and their `limit`.' })
  async usage(@Req() { user, plan }: TenantRequest) {
    const decision = await this.limiter.peek('tokens', user.id, { limit: plan.tokensAMonth });
    const { used, remaining, limit } = decision;
    return { tier: user.tier, used, remaining, limit };
  }
}
