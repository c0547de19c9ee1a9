import { ResilienceConfigError } from './config-error.js';

const NOT_FOUND_CODES: unknown[] = ['MODULE_NOT_FOUND', 'ERR_MODULE_NOT_FOUND'];

/** Loads an optional peer dependency, or says how to install it. */
export async function loadPeer<T>(name: string, place: string, load: () => Promise<T>): Promise<T> {
  try {
    return await load();
  } catch (error) {
    const { code, message } = error as NodeJS.ErrnoException;
    if (!NOT_FOUND_CODES.includes(code) || !message.includes(`'${name}'`)) throw error;
    throw new ResilienceConfigError(place, `needs the package ${name}. Run: npm install ${name}`);
  }
}

/** A package that the app may not have. */
export function findPeer<T>(name: string, load: () => Promise<T>): Promise<T | undefined> {
  return loadPeer(name, name, load).catch((error: unknown) => {
    if (error instanceof ResilienceConfigError) return undefined;
    throw error;
  });
}
