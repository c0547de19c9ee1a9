import { ResilienceConfigError } from '../../core/config-error.js';
import type { MethodSite, PolicyHost } from '../decorators/method-site.js';

/**
 * The host under `forRootAsync`. It depends on nothing, so the options factory may inject a
 * provider that has decorated methods without the two waiting for each other.
 */
export class LateHost implements PolicyHost {
  host: PolicyHost | undefined;

  call(site: MethodSite, self: object, args: unknown[]): unknown {
    if (this.host) return this.host.call(site, self, args);
    throw new ResilienceConfigError(
      `${self.constructor.name}.${site.key}`,
      'was called before ResilienceModule had its options. Call it from onModuleInit, or inject ' +
        'ResilienceEvents into the factory that calls it',
    );
  }
}
