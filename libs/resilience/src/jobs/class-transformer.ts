import { types } from 'node:util';
import { findPeer } from './find-peer.js';

/** class-transformer's record of its decorators, which it does not document. */
interface Metadata {
  getStrategy(type: unknown): string;
  getExcludedMetadatas(type: unknown): unknown[];
  getExposedMetadatas(type: unknown): { propertyName: string; options: { groups?: string[] } }[];
  getExcludedProperties(type: unknown, direction: number): string[];
  findTransformMetadatas(type: unknown, field: string, direction: number): unknown[];
}

const METADATA_MODULE = 'class-transformer/cjs/storage.js';

let loading: Promise<void> | undefined;
let transformer: Awaited<ReturnType<typeof load>>;
let isLoaded = false;

/** Gives something to wait for only until the library has been looked for. */
export function loadClassTransformer(): Promise<void> | undefined {
  if (isLoaded) return undefined;
  return (loading ??= load().then((loaded) => {
    transformer = loaded;
    isLoaded = true;
  }));
}

/**
 * A stored result loses its classes, and with them `@Exclude()`. So one that holds a decorated
 * instance is serialized now, as `ClassSerializerInterceptor` would. Any other stays as it is.
 */
export async function hideExcluded(result: unknown): Promise<unknown> {
  const instances = instancesIn(result);
  if (instances.length === 0) return result;
  await loadClassTransformer();
  return transformer && instances.some(transformer.hasRules) ? transformer.toPlain(result) : result;
}

/** Arguments lose their classes too, so the names of the fields that those hide go with the job. */
export function hiddenFieldsIn(args: unknown[]): string[] | undefined {
  const fields = transformer ? instancesIn(args).flatMap(transformer.hiddenFields) : [];
  return fields.length > 0 ? [...new Set(fields)] : undefined;
}

/** Runs a job, and then takes those fields off its arguments, which its result may hold. */
export async function hidingFields(
  fields: string[],
  args: unknown[],
  run: () => Promise<unknown>,
): Promise<unknown> {
  const objects = objectsIn(args);
  const result = await run();
  for (const object of objects) for (const field of fields) Reflect.deleteProperty(object, field);
  return result;
}

function instancesIn(root: unknown): object[] {
  return objectsIn(root).filter((object) => Object.getPrototypeOf(object) !== Object.prototype);
}

function objectsIn(root: unknown): object[] {
  const objects: object[] = [];
  const found = new Set<object>();
  const visit = (value: unknown): void => {
    if (typeof value !== 'object' || value === null) return;
    if (!ArrayBuffer.isView(value) && !types.isDate(value)) found.add(value);
  };
  visit(root);
  for (const value of found) {
    const isCollection = Array.isArray(value) || types.isMap(value) || types.isSet(value);
    for (const item of isCollection ? value.values() : Object.values(value)) visit(item);
    if (!isCollection) objects.push(value);
  }
  return objects;
}

async function load() {
  const library = await findPeer('class-transformer', () => import('class-transformer'));
  if (!library) return undefined;
  const { defaultMetadataStorage: metadata } = (await import(METADATA_MODULE)) as {
    defaultMetadataStorage: Metadata;
  };
  const toPlain = library.TransformationType.CLASS_TO_PLAIN;
  return {
    toPlain: (value: unknown) => library.instanceToPlain(value, { enableCircularCheck: true }),
    hiddenFields: (instance: object): string[] => {
      const type: unknown = instance.constructor;
      if (typeof type !== 'function') return [];
      const excluded = metadata.getExcludedProperties(type, toPlain);
      const exposed = metadata.getExposedMetadatas(type);
      return Object.keys(instance).filter((field) => {
        const exposure = exposed.find(({ propertyName }) => propertyName === field);
        if (excluded.includes(field) || exposure?.options.groups?.length) return true;
        return !exposure && metadata.getStrategy(type) === 'excludeAll';
      });
    },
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
