import { Injectable, type OnModuleDestroy, type OnModuleInit } from '@nestjs/common';
import { Upstream } from '../payments/upstream.js';

export const ENDPOINTS = ['crm', 'billing'] as const;
export type EndpointName = (typeof ENDPOINTS)[number];

/** Plays the customers' servers. A caller picks one by name, and can never give a URL. */
@Injectable()
export class Endpoints implements OnModuleInit, OnModuleDestroy {
  readonly byName: Record<EndpointName, Upstream> = {
    crm: new Upstream(),
    billing: new Upstream(),
  };

  async onModuleInit(): Promise<void> {
    await Promise.all(Object.values(this.byName).map((server) => server.onModuleInit()));
  }

  onModuleDestroy(): void {
    for (const server of Object.values(this.byName)) server.onModuleDestroy();
  }
}
