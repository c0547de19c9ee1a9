import type { Environment } from '../environment.js';
import { ORDER, type PolicyUse, type ProtectedMethod, type Stage } from '../policy.js';
import type { Next } from './call.js';
import { Deadline } from './deadline.js';
import { MethodRunner, type Method } from './method-runner.js';
import { ProtectedCall, type ReturnKind } from './protected-call.js';

/** Decorators of ours that stand together, with no other library's between them. */
export interface Layer {
  /** What they wrap. */
  readonly original: Method;
  readonly returns: ReturnKind;
  readonly uses: readonly PolicyUse[];
}

/**
 * Wraps a method in its policies, each layer in the one fixed order. Layers are given, and come
 * back, from the outside in; one with nothing to do has no call.
 */
export function composePipelines(
  method: ProtectedMethod,
  layers: readonly Layer[],
  environment: Environment,
  adapt: (stage: Stage) => Stage = (stage) => stage,
): (ProtectedCall | undefined)[] {
  const { policiesOff, aroundMethod } = environment.settings;
  const staged = layers.map((layer) => ({
    ...layer,
    stages: stagesOf(layer.uses, method, environment).map(adapt),
  }));
  const { deadlineMs = Infinity } = method;
  if (deadlineMs < Infinity) {
    // A request has had its handler's deadline since it came in.
    const run: Stage['run'] = (call, next) =>
      call.request ? next(call) : new Deadline(call, environment, deadlineMs).run(next);
    staged[0]?.stages.unshift({ order: ORDER.deadline, run });
  }
  const needsCall = method.signalIndex !== undefined || method.priority !== undefined;
  const active = staged.filter(({ stages }) => stages.length > 0);
  if (active.length === 0 && needsCall) active.push(...staged.slice(-1));
  const setsContext =
    needsCall ||
    method.unattended !== undefined ||
    active.some(({ stages }) => stages.some(({ contextFree }) => !contextFree));

  let continues = method.handler;
  return staged.map((layer) => {
    if (!active.includes(layer)) return undefined;
    const { original, returns, stages } = layer;
    const isInnermost = layer === active.at(-1);
    const { signalIndex } = method;
    const runner = new MethodRunner({ original, signalIndex, setsContext, isInnermost });
    const innermost = (isInnermost && aroundMethod?.(method, runner.run)) || runner.run;
    const composed = composeStages(stages, innermost);
    const run = policiesOff ? innermost : composed;
    const isOutermost = layer === active[0];
    const pipeline = { method, returns, run, continues, isOutermost };
    continues = runner;
    return new ProtectedCall(pipeline, environment);
  });
}

export function composeStages(stages: readonly Stage[], innermost: Next): Next {
  return stages.reduceRight<Next>((next, stage) => {
    stage.attach?.(next);
    return (call) => stage.run(call, next);
  }, innermost);
}

/** Describes to its policies a function that belongs to no class. */
export function methodStandingFor(
  known: Pick<ProtectedMethod, 'name' | 'key' | 'uses' | 'parameterCount'> & {
    deadlineMs?: number | undefined;
  },
): ProtectedMethod {
  return {
    owner: Object,
    handler: undefined,
    isRoute: false,
    access: undefined,
    unattended: undefined,
    priority: undefined,
    deadlineMs: undefined,
    signalIndex: undefined,
    takesHttpObjects: false,
    singleton: () => undefined,
    ...known,
  };
}

export function stagesOf(
  uses: readonly PolicyUse[],
  method: ProtectedMethod,
  environment: Environment,
): Stage[] {
  return [...new Set(uses.map(({ kind }) => kind))]
    .flatMap((kind) =>
      kind.stages(
        uses.filter((use) => use.kind === kind),
        method,
        environment,
      ),
    )
    .sort((a, b) => a.order - b.order);
}

/** What a function's own form says of its result. The tag shows through another library's proxy. */
export function returnKindOf(original: Method): ReturnKind {
  const tag: unknown = Reflect.get(original, Symbol.toStringTag);
  if (tag === 'AsyncGeneratorFunction') return 'generator';
  return tag === 'AsyncFunction' ? 'async' : 'unknown';
}

/** A function of the same kind, name and length as `original`, which `dispatch` answers for. */
export function standInFor(
  original: Method,
  dispatch: (self: object, args: unknown[]) => unknown,
): Method {
  const standIns: Partial<Record<ReturnKind, Method>> = {
    async async(...args) {
      return await dispatch(this, args);
    },
    async *generator(...args) {
      return (yield* dispatch(this, args) as AsyncGenerator) as unknown;
    },
  };
  const standIn: Method =
    standIns[returnKindOf(original)] ??
    function (...args) {
      return dispatch(this, args);
    };
  return Object.defineProperties(standIn, {
    name: { value: original.name },
    length: { value: original.length },
  });
}
