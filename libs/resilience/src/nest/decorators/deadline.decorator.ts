import type { Duration } from '../../core/option-schemas.js';
import { declarePolicy, type PolicyDecorator } from './declarations.js';

/**
 * Gives a call one budget for everything inside it, waits and retries included. It ends in a
 * `CallTimeoutError` (504). On a route it replaces the module's `deadline`, and `false` removes that.
 *
 * @example
 * \@Get(':id')
 * \@Deadline('2s')
 * order(\@Param('id') id: string) {}
 */
export function Deadline(budget: Duration | false): PolicyDecorator {
  return declarePolicy('Deadline', [budget]);
}
