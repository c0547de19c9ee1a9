import {
  Inject,
  Injectable,
  Optional,
  type CanActivate,
  type ExecutionContext,
} from '@nestjs/common';
import { unlessMocked, type OptionalProvider } from '../unless-mocked.js';

/** The token of the application's `HandlerLimits`. */
export const HANDLER_LIMITS = Symbol.for('nestjs-breakwater:handler-limits');

export type GuardPoint = 'beforeGuards' | 'afterGuards';

/** Optional: a handler keeps its guards in a testing module that does not import ours. */
interface Enforcer extends OptionalProvider {
  enforce(context: ExecutionContext, point: GuardPoint): boolean | Promise<boolean>;
  reserve(context: ExecutionContext): Promise<void>;
}

/**
 * Decides the rules by address. The module binds it where it is needed; binding it again is
 * harmless, as a call is charged once.
 *
 * @example
 * \@UseGuards(RateLimitGuard, AuthGuard)
 */
@Injectable()
export class RateLimitGuard implements CanActivate {
  private readonly limits: Enforcer | undefined;

  constructor(@Optional() @Inject(HANDLER_LIMITS) limits?: Enforcer) {
    this.limits = unlessMocked(HANDLER_LIMITS, limits);
  }

  canActivate(context: ExecutionContext): boolean | Promise<boolean> {
    return this.limits?.enforce(context, 'beforeGuards') ?? true;
  }
}

/** Decides all the remaining rules, after the app's guards. */
@Injectable()
export class LastRateLimitGuard implements CanActivate {
  private readonly limits: Enforcer | undefined;

  constructor(@Optional() @Inject(HANDLER_LIMITS) limits?: Enforcer) {
    this.limits = unlessMocked(HANDLER_LIMITS, limits);
  }

  canActivate(context: ExecutionContext): boolean | Promise<boolean> {
    return this.limits?.enforce(context, 'afterGuards') ?? true;
  }
}

/** Holds an event stream back until it has its slot, while it can still be refused with a status. */
@Injectable()
export class SlotGuard implements CanActivate {
  private readonly limits: Enforcer | undefined;

  constructor(@Optional() @Inject(HANDLER_LIMITS) limits?: Enforcer) {
    this.limits = unlessMocked(HANDLER_LIMITS, limits);
  }

  async canActivate(context: ExecutionContext): Promise<boolean> {
    await this.limits?.reserve(context);
    return true;
  }
}
