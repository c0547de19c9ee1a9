import {
  Injectable,
  UnauthorizedException,
  type CanActivate,
  type ExecutionContext,
} from '@nestjs/common';
import type { Caller, CallerRequest } from '../auth/identify.guard.js';

export const PLANS = {
  member: { chatsAMinute: 60, streams: 2, tokensAMonth: 500 },
  premium: { chatsAMinute: 600, streams: 5, tokensAMonth: 1_000_000 },
};

export interface TenantRequest extends CallerRequest {
  user: Caller;
  plan: (typeof PLANS)[Caller['tier']];
}

/** Looks the plan up once. Rules by user are decided after the guards, so they all can read it. */
@Injectable()
export class PlanGuard implements CanActivate {
  canActivate(context: ExecutionContext): boolean {
    const request = context.switchToHttp().getRequest<Partial<TenantRequest>>();
    if (!request.user) throw new UnauthorizedException('Send a token or an API key');
    // A real app awaits its database here.
    request.plan = PLANS[request.user.tier];
    return true;
  }
}
