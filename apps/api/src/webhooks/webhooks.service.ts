import { Injectable } from '@nestjs/common';
import { Backpressure, CallSignal, CircuitBreaker, currentJob } from 'nestjs-breakwater';
import { Endpoints, type EndpointName } from './endpoints.js';

export interface Delivery {
  owner: string;
  endpoint: EndpointName;
  event: string;
  delaySeconds?: number;
}

const endpointOf = ({ endpoint }: Delivery) => endpoint;

@Injectable()
export class WebhooksService {
  constructor(private readonly endpoints: Endpoints) {}

  // The module makes this queue durable when it has Redis. Fifteen attempts last about four hours.
  @Backpressure({
    name: 'webhooks',
    respond: 'accepted',
    maxDepth: 200,
    fairBy: endpointOf,
    owner: ({ owner }: Delivery) => owner,
    delay: ({ delaySeconds = 0 }: Delivery) => delaySeconds * 1000,
    attempts: 15,
    backoff: { min: '2s', max: '1h' },
    keep: { age: '1d', count: 300 },
  })
  @CircuitBreaker({ name: 'endpoints', key: endpointOf, timeout: '2s' })
  async deliver({ endpoint, event }: Delivery, @CallSignal() signal?: AbortSignal) {
    const job = currentJob();
    // The id is the same in every attempt, so the endpoint can tell a repeat.
    const body = JSON.stringify({ id: job?.id, event });
    const { url } = this.endpoints.byName[endpoint];
    const response = await fetch(url, { method: 'POST', body, signal });
    const { status, headers } = response;
    await response.body?.cancel();
    await job?.progress({ lastStatus: status });
    if (response.ok) return { status };
    throw Object.assign(new Error(`The endpoint answered ${status}`), { status, headers });
  }
}
