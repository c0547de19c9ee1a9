import type { INestApplicationContext, ModuleMetadata } from '@nestjs/common';
import type { Shape } from '../shape.js';

/** Where a service stands in the chain. */
export interface Place {
  role: 'gateway' | 'relay' | 'orders' | 'inventory';
  shape: Shape;
  /** The replicas of the next service. Inventory has none. */
  next: string[];
}

export interface Request {
  method: 'GET' | 'POST';
  path: string;
  /** Fires if the service's own caller hangs up. */
  signal: AbortSignal;
}

export type Send = (request: Request) => Promise<unknown>;

/** All that a contender adds to one service. */
export interface Protection {
  imports?: ModuleMetadata['imports'];
  /** Decorators for the gateway's checkout route, and for inventory's route. */
  onCheckout?: MethodDecorator[];
  onStock?: MethodDecorator[];
  /** Runs inventory's work. */
  admit?(work: () => Promise<unknown>, signal: AbortSignal): Promise<unknown>;
  /** Gives the way to call the next service. */
  client(app: INestApplicationContext): Send;
}

export type Contender = (place: Place) => Protection;
