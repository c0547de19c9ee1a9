export * as dashboard from 'nestjs-breakwater/dashboard';
export * as testing from 'nestjs-breakwater/testing';
export * from './shop.js';
import { RateLimit } from 'nestjs-breakwater';

// @ts-expect-error -- proves that the options have types
RateLimit({ limit: 1, window: '1m', algorithm: 7 });
