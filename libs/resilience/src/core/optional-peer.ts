import { ResilienceConfigError } from './config-error.js';

/** What the main entry point may need. Each other entry point imports its own peer. */
interface Peers {
  '@nestjs/microservices': typeof import('@nestjs/microservices');
  '@nestjs/websockets': typeof import('@nestjs/websockets');
  bullmq: typeof import('bullmq');
  ioredis: typeof import('ioredis');
  'class-transformer': typeof import('class-transformer');
  'class-transformer/cjs/storage.js': unknown;
  'class-transformer/esm5/storage.js': unknown;
}

const NOT_FOUND_CODES: unknown[] = ['MODULE_NOT_FOUND', 'ERR_MODULE_NOT_FOUND'];

/**
 * Gives `undefined` for a package that the app does not have. A bundler includes a package only if
 * its name is written out, and lets it be missing only if the import is right inside a `try`.
 */
export async function findPeer<Name extends keyof Peers>(
  name: Name,
): Promise<Peers[Name] | undefined>;
export async function findPeer(name: keyof Peers): Promise<unknown> {
  try {
    switch (name) {
      case '@nestjs/microservices':
        return await import('@nestjs/microservices');
      case '@nestjs/websockets':
        return await import('@nestjs/websockets');
      case 'bullmq':
        return await import('bullmq');
      case 'ioredis':
        return await import('ioredis');
      case 'class-transformer':
        return await import('class-transformer');
      case 'class-transformer/cjs/storage.js':
        // @ts-expect-error -- it has no types
        return (await import('class-transformer/cjs/storage.js')) as unknown;
      case 'class-transformer/esm5/storage.js':
        // @ts-expect-error -- it has no types
        return (await import('class-transformer/esm5/storage.js')) as unknown;
    }
  } catch (error) {
    if (isMissing(name, error)) return undefined;
    throw error;
  }
}

/** Loads an optional peer dependency, or says how to install it. */
export async function loadPeer<Name extends keyof Peers>(
  name: Name,
  place: string,
): Promise<Peers[Name]> {
  const peer = await findPeer(name);
  if (peer === undefined) throw needsPackage(name, place);
  return peer;
}

/** As `loadPeer`, for the peer that an entry point is about, without which a bundle should fail. */
export async function loadOwnPeer<T>(name: string, place: string, loading: Promise<T>): Promise<T> {
  try {
    return await loading;
  } catch (error) {
    throw isMissing(name, error) ? needsPackage(name, place) : error;
  }
}

/** A package that is there and fails to load is not missing. */
function isMissing(name: string, error: unknown): boolean {
  const { code, message } = error as NodeJS.ErrnoException;
  return NOT_FOUND_CODES.includes(code) && message.includes(`'${name}'`);
}

function needsPackage(name: string, place: string): Error {
  return new ResilienceConfigError(place, `needs the package ${name}. Run: npm install ${name}`);
}
