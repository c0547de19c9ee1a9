import { ResilienceConfigError } from '../core/config-error.js';
import { loadPeer } from '../core/optional-peer.js';

/** A package that the app may not have. */
export function findPeer<T>(name: string, load: () => Promise<T>): Promise<T | undefined> {
  return loadPeer(name, name, load).catch((error: unknown) => {
    if (error instanceof ResilienceConfigError) return undefined;
    throw error;
  });
}
