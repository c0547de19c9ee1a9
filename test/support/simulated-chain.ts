// gateway → orders → replicas of inventory → a database, with the real policies on a manual clock.
import { defer, lastValueFrom } from 'rxjs';
import { currentContext, runInContext } from '../../libs/resilience/src/core/calls/context.js';
import {
  composePipelines,
  methodStandingFor,
} from '../../libs/resilience/src/core/calls/pipeline.js';
import { CONTEXT_HEADER, readContext } from '../../libs/resilience/src/core/calls/propagation.js';
import { Cancellation } from '../../libs/resilience/src/core/cancellation.js';
import { Environment } from '../../libs/resilience/src/core/environment.js';
import { PolicyCatalogs } from '../../libs/resilience/src/core/policy-catalog.js';
import { backpressure } from '../../libs/resilience/src/jobs/backpressure.kind.js';
import { POLICY_KINDS } from '../../libs/resilience/src/nest/policy-kinds.js';
import { callHandler } from '../../libs/resilience/src/nest/transports/handler-call.js';
import { RouteAdmission } from '../../libs/resilience/src/policies/admission/route-admission.js';
import { ManualClock } from '../../libs/resilience/src/testing/manual-clock.js';
import { UpstreamRegistry } from '../../libs/resilience/src/upstreams/upstream-registry.js';
import { UpstreamError } from '../../libs/resilience/src/upstreams/upstream.error.js';
import { exponential, seededRandom } from './simulation.js';

const USUAL = {
  replicas: 3,
  concurrency: 2,
  queryMs: 50,
  calls: 3,
  parallel: false,
  isWrite: false,
  seed: 1,
};
const PATIENCE_MS = 1000;
const NETWORK_MS = 1;

export type ChainShape = Partial<typeof USUAL>;
type Service = (header: string | undefined, signal: AbortSignal) => Promise<unknown>;

export function simulatedChain(given: ChainShape = {}) {
  const shape = { ...USUAL, ...given };
  const clock = new ManualClock();
  const random = seededRandom(shape.seed);
  const pause = (ms: number) => new Promise<void>((resolve) => clock.setTimer(resolve, ms));

  /** `work` is a route's handler, which calls the next services with the function that it gets. */
  function service(
    work,
    { next = [], queue = undefined, deadlineMs = Infinity, isWrite = false },
  ): Service {
    const environment = new Environment(clock);
    const byUrl = new Map(next.map((one, index) => [`http://replica-${index}/`, one]));
    const named = next.length > 0 && {
      next: { url: [...byUrl.keys()], propagate: true, hedge: true },
    };
    const catalogs = new PolicyCatalogs(POLICY_KINDS, { upstreams: named || {} }, environment);
    for (const catalog of catalogs.all) catalog.defineNamed();
    const upstream: any = named && new UpstreamRegistry(catalogs, environment).get('next');
    const send = ({ url, headers }, signal) =>
      overTheWire(byUrl.get(url), headers[CONTEXT_HEADER], signal);
    const original = async () => work((method = 'GET') => upstream.call('/', { method }, send));

    const plan: any = { handler: {}, isWrapped: !!queue, isRoute: true, deadlineMs };
    // The gateway stands for two routes, and a user's header says which.
    const [browse, checkout] = [undefined, 'high' as const].map((priority) => ({
      ...plan,
      admission:
        deadlineMs < Infinity
          ? new RouteAdmission('work', deadlineMs, priority, environment)
          : undefined,
    }));
    const uses: any = queue
      ? [{ ...catalogs.of(backpressure).resolve(queue, '', 'work'), kind: backpressure }]
      : [];
    const method = {
      ...methodStandingFor({ name: 'work', key: 'work', uses, parameterCount: 0 }),
      handler: plan.handler,
    };
    const [call] = composePipelines(method, [{ original, returns: 'async', uses }], environment);
    const handle = () => {
      const context = currentContext();
      return defer(
        () =>
          runInContext(context, () => (call ? call.run({}, []) : original())) as Promise<unknown>,
      );
    };
    return (header, signal) => {
      const state: any = {
        isWrite,
        caller: () => readContext(header),
        hangUp: () => Cancellation.of(signal),
        streaming: () => undefined,
      };
      const answer = callHandler(header ? checkout : browse, state, { handle }, environment);
      return lastValueFrom(answer);
    };
  }

  function overTheWire(target: Service, header: string | undefined, signal: AbortSignal) {
    return new Promise((resolve, reject) => {
      const hangUp = new AbortController();
      const stopListening = Cancellation.of(signal).onCancel((reason) => {
        reject(reason);
        clock.setTimer(() => hangUp.abort(new Error('The client went away')), NETWORK_MS);
      });
      const serve = async () => {
        await pause(NETWORK_MS);
        return target(header, hangUp.signal).finally(() => pause(NETWORK_MS));
      };
      runInContext(undefined, serve)
        .finally(stopListening)
        .then(resolve, (error) => {
          const status = error.getStatus?.() ?? 500;
          const headers = { 'retry-after': `${error.retryAfterSeconds ?? ''}` };
          reject(new UpstreamError('next', `answered ${status}`, { status, headers }));
        });
    });
  }

  const trouble = {
    queryMs: shape.queryMs,
    of: (_replica: number): { lateMs?: number; fails?: boolean } => ({}),
  };
  const inventory = Array.from({ length: shape.replicas }, (_, replica) =>
    service(
      async () => {
        const { lateMs = 0, fails } = trouble.of(replica);
        if (fails) throw new Error('broken');
        await pause(lateMs + trouble.queryMs * (1 + random() / 50));
      },
      { queue: { concurrency: shape.concurrency } },
    ),
  );
  const { isWrite } = shape;
  const orders = service(
    async (read) => {
      if (shape.parallel) await Promise.all(Array.from({ length: shape.calls }, () => read()));
      else for (let call = 0; call < shape.calls; call++) await read();
    },
    { next: inventory, isWrite },
  );
  const gateway = service((call) => call(isWrite ? 'POST' : 'GET'), {
    next: [orders],
    deadlineMs: PATIENCE_MS,
    isWrite,
  });

  const visits: { at: number; isCheckout: boolean; tries: number; servedAt?: number }[] = [];
  async function visit() {
    const user: (typeof visits)[number] = { at: clock.now(), isCheckout: random() < 0.2, tries: 0 };
    visits.push(user);
    while (user.tries++ < 3) {
      const leave = new AbortController();
      const timer = clock.setTimer(() => leave.abort(), PATIENCE_MS);
      const header = user.isCheckout ? 'priority=high' : undefined;
      const isServed = await overTheWire(gateway, header, leave.signal).then(
        () => true,
        () => false,
      );
      timer.cancel();
      if (isServed) return void (user.servedAt = clock.now());
    }
  }

  const capacity = (shape.replicas * shape.concurrency * 1000) / shape.queryMs / shape.calls;
  return {
    trouble,
    random,
    /** Lets users come at a multiple of the capacity. Read the figures once they have left. */
    async offer(load: number, seconds: number) {
      const [from, to] = [clock.now(), clock.now() + 1000 * seconds];
      while (clock.now() < to) {
        void visit();
        await clock.advance(
          Math.min(exponential(1000 / (load * capacity), random), to - clock.now() + 1),
        );
      }
      const isIn = (time = NaN) => from <= time && time < to;
      const shareOf = (all: typeof visits, test) => all.filter(test).length / all.length;
      return () => {
        const came = visits.filter(({ at }) => isIn(at));
        const waits = came
          .map(({ at, servedAt = at + 3000 }) => servedAt - at)
          .sort((a, b) => a - b);
        return {
          ofCapacity: visits.filter(({ servedAt }) => isIn(servedAt)).length / (seconds * capacity),
          checkouts: shareOf(
            came.filter(({ isCheckout }) => isCheckout),
            ({ servedAt }) => servedAt,
          ),
          firstTries: shareOf(came, ({ servedAt, tries }) => servedAt && tries === 1),
          p98: waits[Math.ceil(0.98 * waits.length) - 1],
        };
      };
    },
  };
}
