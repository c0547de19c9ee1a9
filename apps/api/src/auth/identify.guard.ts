import type { IncomingHttpHeaders } from 'node:http';
import {
  applyDecorators,
  Inject,
  Injectable,
  UseGuards,
  type CanActivate,
  type ExecutionContext,
  type Type,
} from '@nestjs/common';
import { JwtService } from '@nestjs/jwt';
import { ApiBearerAuth, ApiSecurity } from '@nestjs/swagger';
import { CONFIG, type Config } from '../config.js';
import { matchesSecret } from './matches-secret.js';

export interface Caller {
  id: string;
  tier: 'member' | 'premium';
}

export interface CallerRequest {
  headers: IncomingHttpHeaders;
  user?: Caller;
}

/** Whose jobs a caller may see. Callers with no token or API key share one owner. */
export const ownerOf = ({ user }: CallerRequest) => user?.id ?? 'anonymous';

/** Lets everybody in, and sets `request.user` only for a key or token that it could verify. */
@Injectable()
export class IdentifyGuard implements CanActivate {
  constructor(
    @Inject(CONFIG) private readonly config: Config,
    private readonly jwt: JwtService,
  ) {}

  canActivate(context: ExecutionContext): boolean {
    const request = context.switchToHttp().getRequest<CallerRequest>();
    request.user = this.byApiKey(request.headers) ?? this.byToken(request.headers);
    return true;
  }

  private byApiKey(headers: IncomingHttpHeaders): Caller | undefined {
    const isKnown = matchesSecret(headers['x-api-key'], this.config.premiumApiKey);
    return isKnown ? { id: 'key:premium', tier: 'premium' } : undefined;
  }

  private byToken({ authorization = '' }: IncomingHttpHeaders): Caller | undefined {
    const token = /^bearer +(\S+)$/i.exec(authorization)?.[1];
    if (!token) return undefined;
    try {
      return { id: `user:${this.jwt.verify<{ sub: string }>(token).sub}`, tier: 'member' };
    } catch {
      return undefined;
    }
  }
}

/** Reads the caller's token or API key, and then runs `guards`. */
export function Identified(...guards: Type<CanActivate>[]) {
  return applyDecorators(
    UseGuards(IdentifyGuard, ...guards),
    ApiBearerAuth(),
    ApiSecurity('apiKey'),
  );
}
