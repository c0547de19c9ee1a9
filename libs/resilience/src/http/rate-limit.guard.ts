import { Inject, Injectable, type CanActivate, type ExecutionContext } from '@nestjs/common';

export const GUARD_LIMITS = Symbol.for('nestjs-breakwater:guard-limits');

interface Limits {
  enforce(context: ExecutionContext, point: 'beforeGuards'): boolean | Promise<boolean>;
}

/**
 * Decides the rules by address. The module binds it where it is needed; binding it again is
 * harmless, as a call is charged once.
 */
@Injectable()
export class RateLimitGuard implements CanActivate {
  constructor(@Inject(GUARD_LIMITS) private readonly limits: Limits) {}

  canActivate(context: ExecutionContext): boolean | Promise<boolean> {
    return this.limits.enforce(context, 'beforeGuards');
  }
}
