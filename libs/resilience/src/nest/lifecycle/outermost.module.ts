import { Inject, Module, type OnApplicationBootstrap, type OnModuleDestroy } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { makeOutermost } from '../internals/container.js';
import { Runtime } from '../runtime.js';

/**
 * Its hooks run last at boot and first at closing, so jobs run only while all of the app is up.
 * Nest has no hook for either moment.
 */
@Module({})
export class OutermostModule implements OnApplicationBootstrap, OnModuleDestroy {
  constructor(
    @Inject(Runtime) private readonly runtime: Runtime,
    @Inject(ModulesContainer) modules: ModulesContainer,
  ) {
    makeOutermost(OutermostModule, modules);
  }

  onApplicationBootstrap(): Promise<void> {
    return this.runtime.startWork();
  }

  async onModuleDestroy(): Promise<void> {
    await this.runtime.shutdown.drain();
  }
}
