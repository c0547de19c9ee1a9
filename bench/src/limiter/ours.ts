import { NestFactory } from '@nestjs/core';
import {
  RateLimiter,
  ResilienceModule,
  type RateLimitAlgorithm,
  type RateLimitDecision,
  type RateLimitOptions,
  type ResilienceOptions,
} from 'nestjs-breakwater';
import type { Contender, Opener } from './contender.js';

export const ALGORITHMS: RateLimitAlgorithm[] = [
  'fixed-window',
  'sliding-window',
  'sliding-log',
  'token-bucket',
  'leaky-bucket',
];

export const ruleNames = (rules: number): string[] =>
  Array.from({ length: rules }, (_, rule) => `rule${rule}`);

/** `RateLimiter` from a real application context. A call asks each of `rules` policies. */
export function ours(policy: RateLimitOptions, module: ResilienceOptions = {}, rules = 1): Opener {
  return async ({ limit, windowSeconds }) => {
    const names = ruleNames(rules);
    const options = { ...policy, limit, window: windowSeconds * 1000 };
    const rateLimits = Object.fromEntries(names.map((name) => [name, options]));
    const root = ResilienceModule.forRoot({ ...module, rateLimits });
    const app = await NestFactory.createApplicationContext(root, { logger: false });
    const limiter = app.get(RateLimiter);
    const close = () => app.close();
    const one: Contender<RateLimitDecision> = {
      call: (key) => limiter.consume('rule0', key),
      isAllowed: ({ allowed }) => allowed,
      close,
    };
    const several: Contender<RateLimitDecision[]> = {
      call: (key) => Promise.all(names.map((name) => limiter.consume(name, key))),
      isAllowed: (decisions) => decisions.every(({ allowed }) => allowed),
      close,
    };
    return rules === 1 ? one : several;
  };
}
