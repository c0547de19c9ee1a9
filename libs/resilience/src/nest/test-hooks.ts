import type { Clock } from '../core/clock.js';
import type { EnvironmentSettings } from '../core/environment.js';
import type { OptionalProvider } from './unless-mocked.js';

/** The token under which the testing entry point provides its hooks. */
export const TEST_HOOKS = Symbol.for('nestjs-breakwater:test-hooks');

export interface TestHooks
  extends OptionalProvider, Pick<EnvironmentSettings, 'policiesOff' | 'aroundMethod'> {
  readonly clock?: Clock | undefined;
}
