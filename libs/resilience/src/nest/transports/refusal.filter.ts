import { Catch, type ArgumentsHost, type ExceptionFilter, type Type } from '@nestjs/common';
import { FILTER_CATCH_EXCEPTIONS } from '@nestjs/common/constants.js';
import { ResilienceError } from '../../core/errors.js';
import type { HandlerLimits } from './handler-limits.js';

interface Candidate {
  readonly filter: ExceptionFilter;
  readonly catches: readonly Type[];
}

/**
 * Adds `Retry-After` and the app's body shape to a refusal thrown anywhere, then hands it to the
 * filter that would have had it. Unlike a global interceptor, it costs other requests nothing.
 */
@Catch(ResilienceError)
export class RefusalFilter implements ExceptionFilter {
  private readonly candidates: Candidate[];

  constructor(
    private readonly limits: HandlerLimits,
    appFilters: readonly ExceptionFilter[],
    private readonly defaultFilter: ExceptionFilter,
  ) {
    this.candidates = appFilters.toReversed().map((filter) => ({
      filter,
      catches: (Reflect.getMetadata(FILTER_CATCH_EXCEPTIONS, filter.constructor) ?? []) as Type[],
    }));
  }

  catch(error: ResilienceError, host: ArgumentsHost): unknown {
    const filter = this.candidates.find(
      ({ catches }) => catches.length === 0 || catches.some((type) => error instanceof type),
    )?.filter;
    if (host.getType() === 'http') {
      this.limits.services.refusals.prepare(error, host.getArgByIndex(0), host.getArgByIndex(1));
      return (filter ?? this.defaultFilter).catch(error, host);
    }
    const converted = this.limits.transportErrors.convert(error, host.getType());
    if (!filter) throw converted;
    return filter.catch(error, host);
  }
}
