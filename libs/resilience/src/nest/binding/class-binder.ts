import type { Type } from '@nestjs/common';
import { wrapOn } from '../decorators/class-coverage.js';
import { methodsOf, prototypeChain, transportsOf } from '../decorators/class-methods.js';
import { ownClassDeclarations, signalIndexAt } from '../decorators/declarations.js';
import { siteAt, type Method, type MethodSite } from '../decorators/method-site.js';
import type { ProtectedMethod } from '../../core/policy.js';
import { markHandler, type HandlerPlan } from '../transports/handler-plan.js';
import { isOperational } from '../transports/http/operational-route.js';
import type { Rule } from '../../policies/rate-limit/rules/rule.js';
import { stageRules } from '../../policies/rate-limit/rules/staged-rules.js';
import { CallerSignals } from '../../core/caller-signals.js';
import type { Catalogs } from './catalogs.js';
import type { Features } from './features.js';
import { declaredReturnKind, MethodRunner } from '../calls/method-runner.js';
import { composePipeline } from '../../core/pipeline.js';
import { coveredSites, refuseOwnResponse, refusePriority } from './placement-checks.js';
import { resolvePolicies, type Levels, type MethodPolicies } from './policy-resolver.js';
import { ProtectedCall } from '../calls/protected-call.js';
import { askForRequest, takesHttpObjects } from './route-arguments.js';

/** What one application does with the methods of one class. */
export interface BoundClass {
  readonly handlers: Map<string, HandlerPlan>;
  /** A wrapped method with no entry here is called as it is. */
  readonly calls: Map<MethodSite, ProtectedCall>;
}

export function sitesOn(prototype: object): MethodSite[] {
  return Object.getOwnPropertyNames(prototype).flatMap((key) => siteAt(prototype, key) ?? []);
}

/** Composes the policies of a class's methods. */
export class ClassBinder {
  private readonly callerSignals = new CallerSignals();

  constructor(
    private readonly features: Features,
    private readonly catalogs: Catalogs,
    private readonly globalRules: () => readonly Rule[],
    private readonly singletonOf: (owner: Type<object>) => object | undefined,
  ) {}

  bind(owner: Type<object>): BoundClass {
    const prototype = owner.prototype as object;
    const chain = [...prototypeChain(prototype)];
    const classLevels = chain.map((link) => ownClassDeclarations(link.constructor)).reverse();
    const covered = coveredSites(prototype, classLevels.flat());
    const bound: BoundClass = { handlers: new Map(), calls: new Map() };
    const overridden = new Set(chain.flatMap(sitesOn));

    for (const method of methodsOf(prototype)) {
      const { holder, key } = method;
      const takesSignal = signalIndexAt(holder, key) !== undefined;
      const site = siteAt(holder, key) ?? (takesSignal ? wrapOn(holder, method) : undefined);
      if (site) overridden.delete(site);
      const levels = [...(site && covered.has(site) ? classLevels : []), site?.declarations ?? []];
      this.bindMethod(bound, owner, key, site, levels);
    }
    // Reached only through `super`, inside the class's policies, which must not apply twice.
    for (const site of overridden) {
      const name = `${owner.name}.${site.prototype.constructor.name}.${site.key}`;
      const policies = resolvePolicies(this.catalogs, name, [site.declarations], []);
      this.bindCall(bound, owner, site, { name, isRoute: false }, policies);
    }
    if (![...bound.handlers.values()].some(({ isRoute }) => isRoute))
      refusePriority(classLevels.flat());
    return bound;
  }

  private bindMethod(
    bound: BoundClass,
    owner: Type<object>,
    key: string,
    site: MethodSite | undefined,
    levels: Levels,
  ): void {
    const name = `${owner.name}.${key}`;
    const method = Reflect.get(owner.prototype as object, key) as Method;
    const transports = transportsOf(method);
    const isRoute = transports.includes('http');
    if (!isRoute) refusePriority(site?.declarations ?? []);
    if (transports.length === 0) {
      if (!site) return;
      this.bindCall(
        bound,
        owner,
        site,
        { name, isRoute },
        resolvePolicies(this.catalogs, name, levels, []),
      );
      return;
    }

    const operational = isRoute && isOperational(owner, method);
    const inherited = isRoute && !operational ? this.globalRules() : [];
    const policies = resolvePolicies(this.catalogs, name, levels, inherited);
    // A handler's rules are decided by the gate and the guards, not around its call.
    if (site) this.bindCall(bound, owner, site, { name, isRoute }, { ...policies, rules: [] });
    const isTiedToRequest = isRoute && site !== undefined && bound.calls.has(site);
    if (isTiedToRequest) askForRequest(site, signalIndexAt(site.holder, key));
    const { circuit, queue, rules, priority = 'normal' } = policies;
    const answersAccepted =
      queue !== undefined && this.features.queues.answersAccepted(queue.policy, queue.use);
    if (answersAccepted && isTiedToRequest) refuseOwnResponse(site, name);
    const isOn = !this.features.testHooks?.policiesOff;
    bound.handlers.set(key, {
      handler: markHandler(owner, key, method),
      rules: stageRules(isOn ? rules : []),
      priority,
      operational,
      isRoute,
      isTiedToRequest,
      hasCircuit: circuit !== undefined,
      hasQueue: queue !== undefined,
      answersAccepted: isOn && answersAccepted,
    });
  }

  private bindCall(
    bound: BoundClass,
    owner: Type<object>,
    site: MethodSite,
    { name, isRoute }: Pick<ProtectedMethod, 'name' | 'isRoute'>,
    policies: MethodPolicies,
  ): void {
    const signalIndex = signalIndexAt(site.holder, site.key);
    const { rules, circuit, retry, queue } = policies;
    if ((rules[0] ?? circuit ?? retry ?? queue ?? signalIndex) === undefined) return;

    const runner = new MethodRunner(site.original, signalIndex, declaredReturnKind(site));
    const method: ProtectedMethod = {
      name,
      owner,
      isRoute,
      signalIndex,
      takesHttpObjects: isRoute && takesHttpObjects(site),
      returnsObservable: runner.returns === 'observable',
      singleton: () => this.singletonOf(owner),
    };
    const pipeline = composePipeline(this.features, policies, method, runner);
    bound.calls.set(
      site,
      new ProtectedCall(site, signalIndex, runner, pipeline, this.callerSignals),
    );
  }
}
