import { types } from 'node:util';
import { ResilienceConfigError } from '../core/config-error.js';
import { loadPeer } from '../core/optional-peer.js';

/** class-transformer's record of its decorators, which it does not document. */
interface Metadata {
  getStrategy(type: unknown): string;
  getExcludedMetadatas(type: unknown): unknown[];
  getExposedMetadatas(type: unknown): unknown[];
  findTransformMetadatas(type: unknown, field: string, direction: number): unknown[];
}

const METADATA_MODULE = 'class-transformer/cjs/storage.js';

let loaded: ReturnType<typeof load> | undefined;

/**
 * A stored result loses its classes, and with them `@Exclude()`. So one that holds a decorated
 * instance is serialized now, as `ClassSerializerInterceptor` would. Any other stays as it is.
 */
export async function hideExcluded(result: unknown): Promise<unknown> {
  const instances = instancesIn(result);
  if (instances.length === 0) return result;
  const transformer = await (loaded ??= load());
  return transformer && instances.some(transformer.hasRules) ? transformer.toPlain(result) : result;
}

function instancesIn(root: unknown): object[] {
  const instances: object[] = [];
  const found = new Set<object>();
  const visit = (value: unknown): void => {
    if (typeof value === 'object' && value !== null && !ArrayBuffer.isView(value)) found.add(value);
  };
  visit(root);
  for (const value of found) {
    const isCollection = Array.isArray(value) || types.isMap(value) || types.isSet(value);
    for (const item of isCollection ? value.values() : Object.values(value)) visit(item);
    if (!isCollection && Object.getPrototypeOf(value) !== Object.prototype) instances.push(value);
  }
  return instances;
}

async function load() {
  const library = await loadPeer('class-transformer', 'jobs', () => import('class-transformer'))
    // An app without it has no fields to hide.
    .catch((error: unknown) => {
      if (!(error instanceof ResilienceConfigError)) throw error;
    });
  if (!library) return undefined;
  const { defaultMetadataStorage: metadata } = (await import(METADATA_MODULE)) as {
    defaultMetadataStorage: Metadata;
  };
  const toPlain = library.TransformationType.CLASS_TO_PLAIN;
  return {
    toPlain: (value: unknown) => library.instanceToPlain(value, { enableCircularCheck: true }),
    hasRules: (instance: object): boolean => {
      const type: unknown = instance.constructor;
      if (typeof type !== 'function') return false;
      return (
        metadata.getStrategy(type) === 'excludeAll' ||
        metadata.getExcludedMetadatas(type).length > 0 ||
        metadata.getExposedMetadatas(type).length > 0 ||
        Object.keys(instance).some(
          (field) => metadata.findTransformMetadatas(type, field, toPlain).length > 0,
        )
      );
    },
  };
}
