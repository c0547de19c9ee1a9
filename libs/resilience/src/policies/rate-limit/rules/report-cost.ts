import { currentContext } from '../../../core/calls/context.js';
import { ResilienceConfigError } from '../../../core/config-error.js';
import { readNumber, show, type Numeric } from '../../../core/option-schemas.js';

const MOST_WARNINGS = 100;
const warnedOf = new Set<string>();

/**
 * States what the running call has cost so far, under a rule that has this name and a `cost` or
 * `actualCost`. The last total is charged however the call ends, and wins over `actualCost` and any
 * refund. A fraction is rounded up.
 *
 * @example
 * for await (const chunk of reply) {
 *   response.write(chunk.text);
 *   reportCost('tokens', (tokens += chunk.tokens));
 * }
 */
export function reportCost(policy: string, total: Numeric): void {
  const permits = Math.ceil(readNumber(total) ?? NaN);
  if (!Number.isSafeInteger(permits) || permits < 0) {
    const cause = `the total must be a number of at least 0, but is ${show(total)}`;
    throw new ResilienceConfigError(`reportCost, policy ${show(policy)}`, cause);
  }
  if (currentContext()?.meter?.report(policy, permits)) return;
  // The same code may also run where nothing is metered, so this must not fail the call.
  if (warnedOf.size >= MOST_WARNINGS || warnedOf.has(policy)) return;
  warnedOf.add(policy);
  process.emitWarning(
    `reportCost(${show(policy)}, ${permits}) charged nobody: it was not inside a call under a rule that has this name and a cost or actualCost. A cost on another method's decorator does not count`,
  );
}
