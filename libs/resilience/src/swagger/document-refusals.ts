import type { INestApplicationContext } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import type { OpenAPIObject } from '@nestjs/swagger';
import { Runtime } from '../nest/runtime.js';
import { ResilienceConfigError } from '../core/config-error.js';
import { methodOf, type HandlerRef } from '../nest/transports/handler-plan.js';
import {
  describeOperation,
  REFUSAL_SCHEMA,
  REFUSAL_SCHEMA_NAME,
  type Operation,
} from './describe-operation.js';
import { RefusalFinder } from './route-refusals.js';

const EXTENSIONS = 'swagger/apiExtension';
const HANDLER_INDEX = 'x-breakwater-handler';

/**
 * Makes the app's OpenAPI document with `createDocument`, and adds each route's refusals.
 *
 * @example
 * const document = documentRefusals(app, () => SwaggerModule.createDocument(app, config));
 * SwaggerModule.setup('docs', app, document);
 */
export function documentRefusals(
  app: INestApplicationContext,
  createDocument: () => OpenAPIObject,
): OpenAPIObject {
  if (typeof createDocument !== 'function') {
    const cause = 'needs a function, such as () => SwaggerModule.createDocument(app, config)';
    throw new ResilienceConfigError('documentRefusals', cause);
  }
  const modules = app.get(ModulesContainer);
  if (![...modules.values()].some((module) => module.hasProvider(Runtime))) {
    const cause = 'needs ResilienceModule: import ResilienceModule.forRoot() in the root module';
    throw new ResilienceConfigError('documentRefusals', cause);
  }
  const runtime = app.get(Runtime);
  const { handlers, settings } = runtime;
  const refs = handlers.map(({ handler }) => handler);
  const document = whileMarked(refs, createDocument);
  const finder = new RefusalFinder(runtime, modules);

  for (const operation of operationsOf(document)) {
    const handler = refs[operation[HANDLER_INDEX] ?? -1];
    Reflect.deleteProperty(operation, HANDLER_INDEX);
    if (handler) describeOperation(operation, finder.of(handler), settings);
  }
  if (!settings.refusalBody) {
    const components = (document.components ??= {});
    components.schemas = { [REFUSAL_SCHEMA_NAME]: REFUSAL_SCHEMA, ...components.schemas };
  }
  return document;
}

/**
 * Swagger copies a handler's extensions to its operations, whatever their path, version or id.
 * Classes are shared by all applications, so the marks are taken off again.
 */
function whileMarked<T>(handlers: readonly HandlerRef[], run: () => T): T {
  const methods = handlers.map(methodOf);
  const own = methods.map(
    (method) => Reflect.getMetadata(EXTENSIONS, method) as object | undefined,
  );
  methods.forEach((method, index) => {
    Reflect.defineMetadata(EXTENSIONS, { ...own[index], [HANDLER_INDEX]: index }, method);
  });
  try {
    return run();
  } finally {
    methods.forEach((method, index) => {
      Reflect.defineMetadata(EXTENSIONS, own[index], method);
    });
  }
}

function operationsOf({ paths }: OpenAPIObject): (Operation & { [HANDLER_INDEX]?: number })[] {
  return Object.values(paths)
    .flatMap((item): unknown[] => Object.values(item))
    .filter((part): part is Operation => HANDLER_INDEX in Object(part));
}
