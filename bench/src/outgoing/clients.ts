// The ways to make a JSON call with three attempts, a breaker and a timeout that cancels it.
import { Agent } from 'node:http';
import axios from 'axios';
import axiosRetry from 'axios-retry';
import * as cockatiel from 'cockatiel';
import type { Upstream } from 'nestjs-breakwater';
import Opossum from 'opossum';
import { request } from 'undici';

export type Client = (path: string) => Promise<unknown>;

export const STOCK = { item: 7, name: 'anchor', inStock: 12, warehouses: ['north', 'south'] };
export const TIMEOUT_MS = 10_000;

/** Retry, breaker and timeout, with the signal that only a timeout fires. */
export function cockatielPolicies() {
  const { handleAll } = cockatiel;
  const breaker = new cockatiel.ConsecutiveBreaker(5);
  return [
    cockatiel.retry(handleAll, { maxAttempts: 2, backoff: new cockatiel.ExponentialBackoff() }),
    cockatiel.circuitBreaker(handleAll, { halfOpenAfter: 30_000, breaker }),
    // By default it also aborts the signal of a call that has ended, which is slower.
    cockatiel.timeout(TIMEOUT_MS, {
      strategy: cockatiel.TimeoutStrategy.Aggressive,
      abortOnReturn: false,
    }),
  ] as const;
}

function jsonOf(response: Response): Promise<unknown> {
  if (!response.ok) throw new Error(`Answered ${response.status}`);
  return response.json();
}

export function byJson(upstream: Upstream): Client {
  return (path) => upstream.json(path);
}

export function byFetch(upstream: Upstream): Client {
  return async (path) => jsonOf(await upstream.fetch(path));
}

export function fetchWithCockatiel(url: string): Client {
  const policy = cockatiel.wrap(...cockatielPolicies());
  return (path) =>
    policy.execute(async ({ signal }) => jsonOf(await fetch(url + path, { signal })));
}

/** The transport that `json` itself uses, which shows what is left of its lead without that. */
export function undiciWithCockatiel(url: string): Client {
  const policy = cockatiel.wrap(...cockatielPolicies());
  return (path) =>
    policy.execute(async ({ signal }) => {
      const { statusCode, body } = await request(url + path, { signal });
      const answer = await body.json();
      if (statusCode >= 400) throw new Error(`Answered ${statusCode}`);
      return answer;
    });
}

export function axiosWithOpossum(baseURL: string): Client {
  const httpAgent = new Agent({ keepAlive: true });
  // With no redirects to follow, it uses Node's client directly.
  const http = axios.create({
    baseURL,
    httpAgent,
    timeout: TIMEOUT_MS,
    maxRedirects: 0,
    proxy: false,
  });
  axiosRetry(http, { retries: 2 });
  const breaker = new Opossum(async (path: string) => (await http.get<unknown>(path)).data, {
    timeout: false,
    volumeThreshold: 5,
    rollingPercentilesEnabled: false,
  });
  return (path) => breaker.fire(path);
}
