import { Controller, Get, Query } from '@nestjs/common';
import {
  ApiBadRequestResponse,
  ApiOkResponse,
  ApiOperation,
  ApiSecurity,
  ApiPropertyOptional,
} from '@nestjs/swagger';
import { IsOptional, IsString } from 'class-validator';
import { RateLimit } from 'nestjs-breakwater';
import { Identified, type CallerRequest } from './auth/identify.guard.js';

const PRODUCTS = [
  { id: 1, name: 'Anchor', price: 120 },
  { id: 2, name: 'Buoy', price: 35 },
  { id: 3, name: 'Compass', price: 18 },
];

const SEARCHES_A_MINUTE = { anonymous: 10, member: 100, premium: 1000 };
const TIERS = Object.entries(SEARCHES_A_MINUTE).map(([tier, n]) => `- ${tier}: ${n} a minute`);

class Search {
  @ApiPropertyOptional({ example: 'buoy' })
  @IsOptional()
  @IsString()
  q?: string;
}

@Controller()
export class CatalogController {
  @Get('products')
  @ApiOperation({ summary: 'List the products' })
  @ApiOkResponse({ description: 'All products.' })
  @RateLimit({ name: 'products', limit: 100, window: '1m' })
  products() {
    return PRODUCTS;
  }

  @Get('search')
  @Identified()
  @ApiSecurity({})
  @ApiOperation({ summary: 'Search the products', description: TIERS.join('\n') })
  @ApiOkResponse({ description: 'The products whose names hold `q`.' })
  @ApiBadRequestResponse({ description: '`q` is not one piece of text.' })
  @RateLimit(
    // Decided before the guard, so it bounds the guessing of keys.
    { name: 'search-address', limit: 3000, window: '1m' },
    // A caller with no verified identity is counted by address, whatever it sends.
    {
      name: 'search',
      key: 'user',
      limit: ({ user }: CallerRequest) => SEARCHES_A_MINUTE[user?.tier ?? 'anonymous'],
      window: '1m',
    },
    { name: 'search-budget', key: 'global', limit: 100_000, window: '1d' },
  )
  search(@Query() { q = '' }: Search) {
    return PRODUCTS.filter(({ name }) => name.toLowerCase().includes(q.toLowerCase()));
  }
}
