import {
  Catch,
  Controller,
  Get,
  HttpException,
  Inject,
  Injectable,
  Param,
  Post,
  Scope,
  UseFilters,
  UseGuards,
  type ArgumentsHost,
  type CanActivate,
  type ExceptionFilter,
  type ExecutionContext,
} from '@nestjs/common';
import { REQUEST } from '@nestjs/core';
import {
  Backpressure,
  CallSignal,
  CircuitBreaker,
  QueueRegistry,
  RateLimit,
  Retry,
} from 'nestjs-breakwater';

@Injectable()
class SignIn implements CanActivate {
  canActivate(context: ExecutionContext) {
    const request = context.switchToHttp().getRequest();
    request.user = { id: request.headers['x-user'] };
    return true;
  }
}

@Catch()
class OwnFilter implements ExceptionFilter {
  catch(error: unknown, host: ArgumentsHost) {
    const status = error instanceof HttpException ? error.getStatus() : 500;
    host.switchToHttp().getResponse().status(status).send({ own: true });
  }
}

@Injectable({ scope: Scope.REQUEST })
export class Billing {
  constructor(@Inject(REQUEST) private readonly request: any) {}

  @CircuitBreaker({ name: 'payments', consecutiveFailures: 2 })
  async charge(@CallSignal() signal?: AbortSignal) {
    const user = this.request.headers['x-user'];
    if (!user) throw new Error('The provider is down');
    return { user, hasSignal: signal instanceof AbortSignal };
  }
}

@Controller('payments')
export class Payments {
  constructor(private readonly billing: Billing) {}

  @Post()
  @UseFilters(OwnFilter)
  pay() {
    return this.billing.charge();
  }
}

@Controller()
export class Shop {
  openGate = () => {};
  private readonly gate = new Promise<void>((resolve) => (this.openGate = resolve));
  private attempts = 0;

  constructor(private readonly queues: QueueRegistry) {}

  @Post('items/open')
  open() {}

  @Post('items/:id')
  @RateLimit({ name: 'items', limit: 2, window: '1m' })
  item() {}

  @Get('profile')
  @UseGuards(SignIn)
  @RateLimit({ key: 'user', limit: 1, window: '1m' })
  profile() {}

  @Get('flaky')
  @Retry()
  async flaky() {
    if (++this.attempts === 1) throw new Error('Once');
    return { attempts: this.attempts };
  }

  @Post('jobs')
  @Backpressure({ name: 'jobs', concurrency: 1, maxDepth: 1, respond: 'accepted', durable: false })
  async work() {
    await this.gate;
    return 'done';
  }

  @Get('jobs/:id')
  job(@Param('id') id: string) {
    return this.queues.get('jobs').job(id);
  }
}
