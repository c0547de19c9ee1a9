import { BadGatewayException, Inject, Injectable } from '@nestjs/common';
import { Backpressure, CallSignal, CircuitBreaker, RateLimit, Retry } from 'nestjs-breakwater';
import { PROVIDER_LIMITS, type Piece } from './provider.js';

export const PROVIDER_URL = Symbol('PROVIDER_URL');

/** Keeps all instances together within the provider's limits. */
@Injectable()
export class AssistantService {
  constructor(@Inject(PROVIDER_URL) private readonly url: string) {}

  @RateLimit({
    name: 'provider',
    algorithm: 'token-bucket',
    limit: PROVIDER_LIMITS.callsASecond,
    window: '1s',
    // Half of the provider's own bucket, which leaves room for calls that bunch up on the way.
    burst: PROVIDER_LIMITS.callsASecond / 2,
    wait: '10s',
  })
  @Backpressure({
    name: 'provider',
    concurrency: PROVIDER_LIMITS.streams,
    maxDepth: 20,
    shared: true,
  })
  @Retry({ name: 'provider' })
  @CircuitBreaker({ name: 'provider', timeout: '5s' })
  async *complete(user: string, prompt: string, @CallSignal() signal?: AbortSignal) {
    const body = JSON.stringify({ user, prompt });
    const response = await fetch(this.url, { method: 'POST', body, signal });
    if (!response.ok || !response.body) {
      // With the response as its cause, the policies see the provider's Retry-After.
      throw new BadGatewayException(`The provider answered ${response.status}`, {
        cause: response,
      });
    }
    let unfinished = '';
    for await (const chunk of response.body.pipeThrough(new TextDecoderStream())) {
      const lines = (unfinished + chunk).split('\n');
      unfinished = lines.pop() ?? '';
      for (const line of lines) yield JSON.parse(line) as Piece;
    }
  }
}
