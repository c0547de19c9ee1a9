import type { Duration, Flag } from '../../core/option-schemas.js';
import { declarePolicy, type PolicyDecorator } from './declarations.js';

/**
 * Gives a call one budget for everything inside it, waits and retries included. It ends in a
 * `CallTimeoutError` (504). On a route it replaces the module's `deadline`, and `false` removes that.
 * A route then admits only as many requests as can meet it, unless `admission` is `false`.
 *
 * @example
 * \@Get(':id')
 * \@Deadline('2s')
 * order(\@Param('id') id: string) {}
 */
export function Deadline(
  budget: Duration | false,
  options?: { admission?: Flag },
): PolicyDecorator {
  return declarePolicy('Deadline', [budget, options]);
}
