import { types } from 'node:util';
import { ResilienceConfigError } from '../core/config-error.js';
import { findPeer } from '../core/optional-peer.js';

/** class-transformer's record of its decorators, which it does not document. */
interface Metadata {
  getStrategy(type: unknown): string;
  getExcludedMetadatas(type: unknown): unknown[];
  getExposedMetadatas(type: unknown): { propertyName: string; options: { groups?: string[] } }[];
  getExcludedProperties(type: unknown, direction: number): string[];
  findTransformMetadatas(type: unknown, field: string, direction: number): unknown[];
}

/** The keys that lead from a job's arguments to one object. In a Map or a Set, a key is a position. */
type Path = (string | number)[];

export interface HiddenFields {
  readonly path: Path;
  readonly fields: string[];
}

/** Node loads the first of its builds, and a bundler may choose the second. */
const METADATA_MODULES = [
  'class-transformer/cjs/storage.js',
  'class-transformer/esm5/storage.js',
] as const;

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
  const instances = [...objectsIn(result).keys()].filter(isInstance);
  if (instances.length === 0) return result;
  await loadClassTransformer();
  return transformer && instances.some(transformer.hasRules) ? transformer.toPlain(result) : result;
}

/**
 * Arguments lose their classes too, so what those hide goes with the job. `data` is the arguments'
 * plain copy, and `copies` has the copy of each original.
 */
export function hiddenFieldsIn(data: unknown, copies: Map<object, unknown>): HiddenFields[] {
  const hidden: HiddenFields[] = [];
  let routes: Routes | undefined;
  for (const [original, copy] of copies) {
    const fields = transformer && isInstance(original) ? transformer.hiddenFields(original) : [];
    if (fields.length === 0) continue;
    hidden.push({ path: pathTo(copy as object, (routes ??= objectsIn(data))), fields });
  }
  return hidden;
}

/**
 * Gives the function that takes those fields off the arguments, which a result may hold. The objects
 * are found now, since the method may move them.
 */
export function fieldHider(
  args: unknown[],
  { hiddenAt, hidden }: { hiddenAt?: HiddenFields[]; hidden?: string[] },
): () => void {
  const targets: (readonly [object, string[]])[] =
    hiddenAt?.map(({ path, fields }) => [path.reduce(childOf, args), fields]) ??
    (hidden ? [...objectsIn(args).keys()].map((object) => [object, hidden]) : []);
  return () => {
    for (const [object, fields] of targets) {
      for (const field of fields) Reflect.deleteProperty(object, field);
    }
  };
}

function isCollection(value: object): value is Map<unknown, unknown> | Set<unknown> | unknown[] {
  return Array.isArray(value) || types.isMap(value) || types.isSet(value);
}

function isInstance(value: object): boolean {
  return !isCollection(value) && Object.getPrototypeOf(value) !== Object.prototype;
}

function childOf(parent: object, key: Path[number]): object {
  const isListed = types.isMap(parent) || types.isSet(parent);
  return Reflect.get(isListed ? [...parent.values()] : parent, key) as object;
}

/** Each object, with the one that leads to it and the key by which. */
type Routes = Map<object, readonly [parent: object, key: Path[number]] | undefined>;

function objectsIn(root: unknown): Routes {
  const routes: Routes = new Map();
  const visit = (value: unknown, route?: readonly [object, Path[number]]): void => {
    if (typeof value !== 'object' || value === null || routes.has(value)) return;
    if (!ArrayBuffer.isView(value) && !types.isDate(value)) routes.set(value, route);
  };
  visit(root);
  for (const parent of routes.keys()) {
    const children = isCollection(parent) ? [...parent.values()].entries() : Object.entries(parent);
    for (const [key, child] of children) visit(child, [parent, key]);
  }
  return routes;
}

function pathTo(object: object, routes: Routes): Path {
  const route = routes.get(object);
  return route ? [...pathTo(route[0], routes), route[1]] : [];
}

/** The record of another build would be empty, and hide nothing. So each is tried with a class. */
async function metadataOf(library: typeof import('class-transformer')): Promise<Metadata> {
  @library.Exclude()
  class Probe {}
  for (const name of METADATA_MODULES) {
    const found = (await findPeer(name)) as { defaultMetadataStorage: Metadata } | undefined;
    const metadata = found?.defaultMetadataStorage;
    if (metadata?.getStrategy(Probe) === 'excludeAll') return metadata;
  }
  const cause = "cannot tell which of a job's fields are hidden: leave it out of the bundle";
  throw new ResilienceConfigError('class-transformer', cause);
}

async function load() {
  const library = await findPeer('class-transformer');
  if (!library) return undefined;
  const metadata = await metadataOf(library);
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
