import type { IncomingHttpHeaders } from 'node:http';
import { Logger } from '@nestjs/common';
import * as v from 'valibot';
import { readContext, type CallerContext } from '../../core/calls/propagation.js';
import { ResilienceConfigError } from '../../core/config-error.js';
import type { Environment } from '../../core/environment.js';
import { guardedTest } from '../../core/failures/classifier.js';
import { accepting, readFlag, readFunction } from '../../core/option-schemas.js';
import { readProxyTrust, trustsEveryHop, type ClientAddress } from './http/client-address.js';

type CallerTrust =
  | { readonly inRange: (address: string, hop: number) => boolean; readonly test?: undefined }
  | { readonly test: (...args: unknown[]) => unknown; readonly inRange?: undefined };

/** A request or a message that has brought the context header. */
export interface Claim {
  readonly header: unknown;
  readonly peer?: string | undefined;
  readonly headers?: IncomingHttpHeaders | undefined;
  /** What the app's function is called with. */
  args(): readonly unknown[];
}

export const trustCallersSchema = v.pipe(
  accepting(
    "addresses and ranges such as '10.0.0.0/8', or a function",
    (value): CallerTrust | undefined => {
      const test = readFunction<(...args: unknown[]) => unknown>(value);
      if (test) return { test };
      // A number would count hops, and `true` would believe everybody.
      const isRanges = /[.:a-z]/i.test(String(value)) && readFlag(value) === undefined;
      const inRange = isRanges ? readProxyTrust(value) : undefined;
      return inRange && { inRange };
    },
  ),
  v.check(
    ({ inRange }) => !inRange || !trustsEveryHop(inRange),
    'takes in the whole internet, so any client could set its own priority',
  ),
);

/** Believes what the app's own services say of a request, and nobody else. */
export class Callers {
  private readonly passes: (claim: unknown) => boolean;
  private hasWarned = false;

  constructor(
    private readonly trust: CallerTrust | undefined,
    private readonly clientAddress: ClientAddress,
    { events }: Environment,
  ) {
    const test = (claim: unknown): unknown => trust?.test?.(...(claim as Claim).args());
    this.passes = guardedTest(
      'trustCallers',
      test,
      () => false,
      events.failed.bind(events, 'trustCallers'),
    );
  }

  /** Stops a boot in which every client behind a load balancer could pass for a trusted caller. */
  checkProxies(trustProxy: unknown): void {
    const proxies = readProxyTrust(trustProxy);
    if (!this.trust?.inRange || (proxies && !trustsEveryHop(proxies))) return;
    throw new ResilienceConfigError(
      'ResilienceModule',
      'trustCallers with addresses needs trustProxy. Give the number of proxies or their addresses, or false if there are none',
    );
  }

  contextOf(claim: Claim): CallerContext | undefined {
    const { trust } = this;
    if (!trust || claim.header === undefined) return undefined;
    const address = trust.inRange && this.clientAddress.caller(claim.peer, claim.headers ?? {});
    const isTrusted = trust.inRange ? !!address && trust.inRange(address, 0) : this.passes(claim);
    if (address === undefined && trust.inRange?.(claim.peer ?? '', 0)) this.warnOfProxy();
    return isTrusted ? readContext(claim.header) : undefined;
  }

  private warnOfProxy(): void {
    if (this.hasWarned) return;
    this.hasWarned = true;
    new Logger('Resilience').warn(
      'A caller within trustCallers is also a proxy by trustProxy, so its deadline and priority were ignored. ' +
        "Give trustProxy the proxies' own addresses, or give trustCallers a function that checks a secret",
    );
  }
}
