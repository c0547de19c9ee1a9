import { Module, type DynamicModule } from '@nestjs/common';
import * as v from 'valibot';
import { Runtime } from '../nest/runtime.js';
import { ResilienceConfigError } from '../core/config-error.js';
import { ManualClock } from './manual-clock.js';
import { accepting, flag, optionsObject, parseOptions } from '../core/option-schemas.js';
import { TEST_HOOKS } from '../nest/test-hooks.js';
import { FaultHooks } from './fault-hooks.js';
import { FaultInjector } from './fault-injector.js';
import type { ResilienceTestingOptions } from './testing.options.js';

const PLACE = 'ResilienceTestingModule';

const optionsSchema = optionsObject({
  clock: v.optional(
    accepting('a ManualClock', (value) => (value instanceof ManualClock ? value : undefined)),
  ),
  policiesOff: v.optional(flag),
});

function createInjector(hooks: FaultHooks, runtime: Runtime | undefined): FaultInjector {
  if (!runtime) throw new ResilienceConfigError(PLACE, 'needs ResilienceModule in the same app');
  if (runtime.testHooks !== hooks) {
    throw new ResilienceConfigError(PLACE, 'is set up more than once');
  }
  const { redis, queueRedis } = runtime.settings;
  if (hooks.clock && !hooks.policiesOff && (redis ?? queueRedis)) {
    // Nest's logger prints no warnings in a testing module.
    process.emitWarning(`${PLACE}: the clock does not move Redis's time, so leave redis unset`);
  }
  runtime.environment.add({
    drain: () => {
      hooks.pauses.close();
      // Nobody will move the clock again, so these waits would never end.
      if (hooks.clock) runtime.environment.pauses.close();
    },
  });
  return new FaultInjector(hooks, runtime.binder);
}

@Module({})
class TestHooksModule {}

/**
 * Import it beside the app's own module in a test.
 *
 * @example
 * Test.createTestingModule({ imports: [AppModule, ResilienceTestingModule.forRoot({ clock })] })
 */
@Module({})
export class ResilienceTestingModule {
  static forRoot(options: ResilienceTestingOptions = {}): DynamicModule {
    const { clock, policiesOff = false } = parseOptions(optionsSchema, options, PLACE);
    const hooks: DynamicModule = {
      module: TestHooksModule,
      global: true,
      providers: [
        { provide: TEST_HOOKS, useFactory: () => new FaultHooks(clock, policiesOff) },
        {
          provide: FaultInjector,
          useFactory: createInjector,
          inject: [TEST_HOOKS, { token: Runtime, optional: true }],
        },
      ],
      exports: [TEST_HOOKS, FaultInjector],
    };
    return { module: ResilienceTestingModule, imports: [hooks] };
  }
}
