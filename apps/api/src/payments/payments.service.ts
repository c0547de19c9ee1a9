import { BadGatewayException, Injectable } from '@nestjs/common';
import { CallSignal, CircuitBreaker } from 'nestjs-breakwater';
import { Upstream } from './upstream.js';

@Injectable()
export class PaymentsService {
  constructor(private readonly upstream: Upstream) {}

  // No @Retry: a charge whose answer was lost may have gone through.
  @CircuitBreaker({ name: 'payments', timeout: '1s', resetTimeout: '5s' })
  async charge(amount: number, @CallSignal() signal?: AbortSignal) {
    const body = JSON.stringify({ amount });
    const response = await fetch(this.upstream.url, { method: 'POST', body, signal });
    if (!response.ok) throw new BadGatewayException(`The provider answered ${response.status}`);
    const { id } = (await response.json()) as { id: string };
    return { id, amount };
  }
}
