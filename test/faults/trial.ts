import type { Fault } from './faults.js';
import { Fleet } from './fleet.js';
import * as during from './load-checks.js';
import { tally, underLoad } from './load.js';
import { Random } from './random.js';
import * as after from './recovery-checks.js';
import { MODULE } from './settings.js';
import { TOPOLOGIES, watchForStalls, type Topology } from './topologies.js';
import { Upstream } from './upstream.js';

const CHECKS = [
  during.faultWasFelt,
  during.answersInTime,
  during.answersAsDocumented,
  during.limitsHold,
  during.acceptedJobsEnd,
  after.limitIsExact,
  after.circuitIsShared,
  after.queueIsExact,
  after.everyWorkerWorks,
  during.refusedJobsNeverRun,
  during.noProcessCrashes,
];

interface Stage {
  topology: Topology;
  fleet: Fleet;
  upstream: Upstream;
}

/** Strikes one fleet with each fault in turn, and stops at the first that breaks a promise. */
export async function strikeInTurn(faults: Fault[], seed: string): Promise<boolean[]> {
  const topology = await TOPOLOGIES[faults[0].topology]();
  const upstream = await Upstream.start();
  const fleet = new Fleet({ redis: topology.target, upstream: upstream.url });
  try {
    await fleet.start();
    await after.everyInstanceServes(fleet);
    const results: boolean[] = [];
    for (const fault of faults) {
      results.push(await trial(fault, { topology, fleet, upstream }, `${seed}/${fault.name}`));
      if (!results.at(-1)) break;
    }
    return results;
  } finally {
    await fleet.stop();
    await topology.stop();
    upstream.stop();
  }
}

async function trial(fault: Fault, { topology, fleet, upstream }: Stage, seed: string) {
  const random = new Random(seed);
  const failures: string[] = [];
  const attempt = async <T>(check: (subject: T) => unknown, subject: T) => {
    try {
      await check(subject);
    } catch (error) {
      failures.push(`${check.name}: ${error.message}`.replaceAll('\n', '\n       '));
    }
  };
  const endWatch = fault.healthy ? watchForStalls(topology.master) : () => 0;
  let struckAt: number;
  let recoveryMs: number;
  const exchanges = await underLoad(fleet, new Random(`${seed}/load`), async () => {
    // Half the time the dependency fails too, so the circuit changes state during the fault.
    upstream.failing = random.pick([true, false]);
    struckAt = performance.now();
    await fault.strike({ ...topology, fleet, random });
    upstream.failing = false;
    const mendedAt = performance.now();
    await attempt(after.everyInstanceServes, fleet);
    recoveryMs = Math.round(performance.now() - mendedAt);
  });
  const stallMs = endWatch();
  const stalled = stallMs > MODULE.storeTimeout / 2;
  if (stalled)
    console.log(`note ${fault.name}: Redis stalled for ${stallMs} ms, so was not healthy`);
  const met = stalled ? { ...fault, healthy: false, brief: true } : fault;
  for (const check of CHECKS)
    await attempt(check, { fault: met, struckAt, exchanges, fleet, upstream });

  const outcomes = JSON.stringify(tally(exchanges.map(({ outcome }) => outcome)));
  const verdict = failures.length === 0 ? 'pass' : 'FAIL';
  console.log(`${verdict} ${fault.name}: recovery ${recoveryMs} ms, answers ${outcomes}`);
  for (const failure of failures) console.log(`     ${failure}`);
  return failures.length === 0;
}
