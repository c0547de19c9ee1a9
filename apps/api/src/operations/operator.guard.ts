import type { IncomingMessage } from 'node:http';
import {
  Inject,
  Injectable,
  UnauthorizedException,
  type CanActivate,
  type ExecutionContext,
} from '@nestjs/common';
import { matchesSecret } from '../auth/matches-secret.js';
import { CONFIG, type Config } from '../config.js';

/** What the responses of Express and Fastify have in common. */
interface Reply {
  header(name: string, value: string): unknown;
}

/** HTTP Basic, which a browser asks for by itself: any name, with the dashboard's password. */
@Injectable()
export class OperatorGuard implements CanActivate {
  constructor(@Inject(CONFIG) private readonly config: Config) {}

  canActivate(context: ExecutionContext): boolean {
    const http = context.switchToHttp();
    const { authorization = '' } = http.getRequest<IncomingMessage>().headers;
    const pair = Buffer.from(authorization.replace(/^basic +/i, ''), 'base64').toString();
    const password = pair.slice(pair.indexOf(':') + 1);
    if (matchesSecret(password, this.config.dashboardPassword)) return true;
    http.getResponse<Reply>().header('WWW-Authenticate', 'Basic realm="dashboard"');
    throw new UnauthorizedException();
  }
}
